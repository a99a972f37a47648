#pragma once

#include "base/scheduler/srun.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// For a launcher that is no task of a step: a warning if its SLURM job has several nodes.
std::optional<std::string> forgotten_srun_warning(const Environment& environment, const SlurmTask& task);

/// How `scontrol` is told of this job alone, or nothing outside one.
std::optional<std::string> own_slurm_job(const Environment& environment);

/// squeue's "[days-][hours:]minutes:seconds".
std::optional<Duration> parse_time_left(std::string_view text);

/// When SLURM will end the job, kNever if it has no limit, or nothing if that cannot be told. Blocks for seconds.
std::optional<TimePoint> slurm_time_limit(const std::string& job_id, const Environment& environment);

/// Runs `scontrol requeue`, blocking for half a minute at most, and returns what to tell the user.
Notice requeue_slurm_job(const std::string& job_id, const Environment& environment);

/// On the other nodes: waits a little for the SIGTERM that the requeue brings, since with kill-on-bad-exit
/// an earlier exit would end the step before scontrol has run.
void await_requeue(const Environment& environment);

}  // namespace ddp::launcher
