#pragma once

#include "base/scheduler/ancestors.hpp"
#include "base/scheduler/step.hpp"

namespace ddp {

/// Nothing outside srun, in the shell of an interactive step, or if the step's variables were inherited from the job
/// that submitted this one. Throws StepError if they are damaged.
std::optional<Step> detect_slurm_step(const Environment& environment, const SlurmTask& task = {});

/// Whether the task is one of `srun --pty`.
bool is_under_pty(const Environment& environment, const SlurmTask& task);

}  // namespace ddp
