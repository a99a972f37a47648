#include "launcher/scheduler/slurm.hpp"

#include <numeric>

#include "launcher/scheduler/host_list.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

constexpr std::uint64_t kLowestPort = 20000;
constexpr std::uint64_t kPortRange = 9000;  // Stops short of torchrun's 29400 and 29500.
constexpr std::uint64_t kPortStride = 1013;
constexpr std::uint64_t kPortChoices = 4;

[[noreturn]] void damaged(const Environment& environment, std::string_view variable) {
  const auto value = environment.get(variable);
  throw LaunchError("this looks like an srun step, but {}{}. Pass all SLURM_ variables through, or use --standalone.",
                    variable, value ? fmt::format(" is '{}'", *value) : " is not set");
}

int index_below(const Environment& environment, std::string_view variable, int limit) {
  const auto index = environment.integer(variable);
  if (!index || *index < 0 || *index >= limit) damaged(environment, variable);
  return *index;
}

}  // namespace

std::vector<std::uint16_t> SlurmStep::ports() const {
  std::vector<std::uint16_t> ports;
  ports.reserve(kPortChoices);
  const auto first = stable_hash(name) % kPortRange;
  for (std::uint64_t choice = 0; choice < kPortChoices; ++choice) {
    ports.push_back(static_cast<std::uint16_t>(kLowestPort + (first + choice * kPortStride) % kPortRange));
  }
  return ports;
}

std::optional<SlurmStep> detect_slurm_step(const Environment& environment) {
  // A batch script has no step id. Those of salloc's shell and of adopted ssh sessions are too large for an int.
  const auto step_id = environment.integer("SLURM_STEP_ID");
  const auto job_id = environment.non_empty("SLURM_JOB_ID");
  if (!job_id || !step_id || *step_id < 0 || environment.get("SLURM_PTY_PORT")) return std::nullopt;

  // The job's lists would be wrong in a step that is smaller than its job.
  auto nodes = expand_host_list(environment.get("SLURM_STEP_NODELIST").value_or(""));
  if (!nodes) damaged(environment, "SLURM_STEP_NODELIST");
  auto tasks = expand_task_counts(environment.get("SLURM_STEP_TASKS_PER_NODE").value_or(""));
  if (!tasks || tasks->size() != nodes->size()) damaged(environment, "SLURM_STEP_TASKS_PER_NODE");
  const auto task_count = std::accumulate(tasks->begin(), tasks->end(), 0LL);
  if (task_count > protocol::kMaxNodes) damaged(environment, "SLURM_STEP_TASKS_PER_NODE");

  SlurmStep step{.name = fmt::format("{}.{}", *job_id, *step_id),
                 .nodes = std::move(*nodes),
                 .tasks_per_node = std::move(*tasks),
                 .task_count = static_cast<int>(task_count)};
  step.task = index_below(environment, "SLURM_PROCID", step.task_count);
  auto& placement = step.placement;
  placement.node_count = static_cast<int>(step.nodes.size());
  placement.node_index = index_below(environment, "SLURM_NODEID", placement.node_count);
  placement.tasks_on_node = step.tasks_per_node[static_cast<std::size_t>(placement.node_index)];
  placement.task_on_node = index_below(environment, "SLURM_LOCALID", placement.tasks_on_node);

  const auto gpu_bind = environment.non_empty("SLURM_GPU_BIND");
  step.scheduler = {.gpus_on_node = environment.integer("SLURM_GPUS_ON_NODE"),
                    .binds_gpus_per_task = gpu_bind ? !gpu_bind->ends_with("none")
                                                    : environment.non_empty("SLURM_GPUS_PER_TASK").has_value()};
  return step;
}

std::optional<std::string> forgotten_srun_warning(const Environment& environment) {
  const int nodes = environment.integer("SLURM_JOB_NUM_NODES").value_or(1);
  if (nodes < 2 || environment.get("SLURM_STEP_ID")) return std::nullopt;
  return fmt::format(
      "this SLURM job has {} nodes, but ddplaunch was started without srun and runs on this one only. Write `srun "
      "ddplaunch ...`, or add --standalone if one node is what you want.",
      nodes);
}

}  // namespace ddp::launcher
