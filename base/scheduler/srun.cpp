#include "base/scheduler/srun.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/scheduler/host_list.hpp"
#include "base/text.hpp"

namespace ddp {
namespace {

/// Shows an inherited step where the task cannot be seen. A heterogeneous job lists only one component's nodes.
bool lies_outside_job(const std::vector<std::string>& nodes, const Environment& environment) {
  const auto listed = expand_host_list(environment.get("SLURM_JOB_NODELIST").value_or(""));
  if (!listed || environment.get("SLURM_HET_SIZE")) return false;
  const std::set<std::string> of_job(listed->begin(), listed->end());
  return std::ranges::any_of(nodes, [&](const std::string& node) { return !of_job.contains(node); });
}

}  // namespace

// SLURM_PTY_PORT alone proves nothing: every job and step that is started from such a shell inherits it.
bool is_under_pty(const Environment& environment, const SlurmTask& task) {
  return environment.get("SLURM_PTY_PORT") && task.has_pty_streams && !task.is_batch_script;
}

std::optional<Step> detect_slurm_step(const Environment& environment, const SlurmTask& task) {
  // The step ids of salloc's shell and of adopted ssh sessions are too large for an int.
  const auto step_id = environment.integer("SLURM_STEP_ID");
  const auto job_id = environment.non_empty("SLURM_JOB_ID");
  if (!job_id || !step_id || *step_id < 0 || task.is_batch_script) return std::nullopt;
  const bool runs_on_all_tasks = task.is_this_process && environment.integer("SLURM_STEP_NUM_TASKS") > 1;
  if (is_under_pty(environment, task) && !runs_on_all_tasks) return std::nullopt;

  Step step{.starter = "srun", .name = fmt::format("{}.{}", *job_id, *step_id)};
  // The job's lists would be wrong in a step that is smaller than its job.
  auto nodes = expand_host_list(environment.get("SLURM_STEP_NODELIST").value_or(""));
  if (!nodes) step.reject(environment, "SLURM_STEP_NODELIST");
  if (!task.is_this_process && lies_outside_job(*nodes, environment)) return std::nullopt;
  const auto tasks = expand_task_counts(environment.get("SLURM_STEP_TASKS_PER_NODE").value_or(""));
  if (!tasks || tasks->size() != nodes->size()) step.reject(environment, "SLURM_STEP_TASKS_PER_NODE");
  const auto task_count = std::accumulate(tasks->begin(), tasks->end(), 0LL);
  if (task_count > kMaxTasks) step.reject(environment, "SLURM_STEP_TASKS_PER_NODE");

  step.nodes = std::move(*nodes);
  step.task_count = static_cast<int>(task_count);
  step.task = step.index_below(environment, "SLURM_PROCID", step.task_count);
  auto& placement = step.placement;
  placement.node_count = static_cast<int>(step.nodes.size());
  placement.node_index = step.index_below(environment, "SLURM_NODEID", placement.node_count);
  placement.tasks_on_node = (*tasks)[static_cast<std::size_t>(placement.node_index)];
  placement.task_on_node = step.index_below(environment, "SLURM_LOCALID", placement.tasks_on_node);

  // These two may be inherited as well, but srun then takes them as its options.
  const auto gpu_bind = environment.non_empty("SLURM_GPU_BIND");
  step.scheduler = {.gpus_on_node = environment.integer("SLURM_GPUS_ON_NODE"),
                    .binds_gpus_per_task = gpu_bind ? !gpu_bind->ends_with("none")
                                                    : environment.non_empty("SLURM_GPUS_PER_TASK").has_value()};
  return step;
}

}  // namespace ddp
