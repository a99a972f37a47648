#include "launcher/scheduler/slurm.hpp"

#include "base/text.hpp"

namespace ddp::launcher {

std::optional<std::string> forgotten_srun_warning(const Environment& environment, const SlurmTask& task) {
  const int nodes = environment.integer("SLURM_JOB_NUM_NODES").value_or(1);
  if (nodes < 2) return std::nullopt;
  return fmt::format(
      "this SLURM job has {} nodes, but ddplaunch was started {} and runs on this one only. Write `srun ddplaunch "
      "...`, or add --standalone if one node is what you want.",
      nodes, is_under_pty(environment, task) ? "from an interactive step's shell" : "without srun");
}

std::optional<std::string> own_slurm_job(const Environment& environment) {
  auto job = environment.non_empty("SLURM_JOB_ID");
  // One task of an array has the array's own id, which means all of them. In other jobs these may be inherited.
  const auto index = environment.non_empty("SLURM_ARRAY_TASK_ID");
  if (job && index && environment.get("SLURM_ARRAY_JOB_ID") == job) return fmt::format("{}_{}", *job, *index);
  return job;
}

}  // namespace ddp::launcher
