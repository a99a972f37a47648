#include "launcher/scheduler/slurm.hpp"

#include <csignal>

#include "base/text.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/process/subprocess.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kTimeout = 30s;
constexpr Duration kTimeToRequeue = 10s;

/// Empty on success.
std::string run_scontrol(const std::string& job_id, const Environment& environment) {
  const auto scontrol = find_on_path("scontrol", environment);
  if (!scontrol) return "scontrol is not on PATH";
  const auto result = Subprocess({*scontrol, "requeue", job_id}, environment).await(Clock::now() + kTimeout);
  if (!result.status) return fmt::format("scontrol did not answer within {}", format_duration(kTimeout));
  // The requeue itself sends SIGTERM to every process of the step, which may catch scontrol on its way out.
  if (result.success() || result.status->signal == SIGTERM) return {};
  return fmt::format("scontrol exited with {} ({})", result.status->shell_status(), trim(result.err));
}

}  // namespace

void await_requeue(const Environment& environment) {
  if (find_on_path("scontrol", environment)) await_signal(SIGTERM, Clock::now() + kTimeToRequeue);
}

Notice requeue_slurm_job(const std::string& job_id, const Environment& environment) {
  const auto problem = run_scontrol(job_id, environment);
  if (problem.empty()) return Notice::info("requeued SLURM job {}", job_id);
  return Notice::warning("could not requeue the job: {}. Run `scontrol requeue {}` from the batch script.", problem,
                         job_id);
}

}  // namespace ddp::launcher
