#include "base/scheduler/mpi.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace ddp {
namespace {

/// The names of one program's variables. An empty name is one that it lacks.
struct Starter {
  std::string_view name;
  std::string_view local_rank;  // Tells this program from the others, since srun too may set PMI_RANK.
  std::string_view local_size;
  std::string_view rank;
  std::string_view size;
  std::string_view node_count;
  std::string_view id;
};

// Flux comes last, since an mpirun may run within it.
constexpr auto kStarters = std::to_array<Starter>({
    {"jsrun", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "",
     "PMIX_NAMESPACE"},
    {"mpirun", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE", "", "PMIX_NAMESPACE"},
    {"mpiexec", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "", "I_MPI_HYDRA_UUID"},
    {"mpiexec", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE", "PALS_RANKID", "PMI_SIZE", "", "PALS_APID"},
    {"flux run", "FLUX_TASK_LOCAL_ID", "", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_NNODES", "FLUX_JOB_ID"},
});

int divide_up(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }

int count_up_to(const Step& step, const Environment& environment, std::string_view variable, int most) {
  const int count = step.index_below(environment, variable, most + 1);
  if (count == 0) step.reject(environment, variable);
  return count;
}

Step read_step(const Starter& starter, const Environment& environment) {
  Step step{.starter = std::string(starter.name)};
  step.task_count = count_up_to(step, environment, starter.size, kMaxTasks);
  step.task = step.index_below(environment, starter.rank, step.task_count);
  const auto count = [&](std::string_view variable) {
    return count_up_to(step, environment, variable, step.task_count);
  };
  const int per_node =
      starter.local_size.empty() ? divide_up(step.task_count, count(starter.node_count)) : count(starter.local_size);
  step.placement = {.node_index = step.task / per_node,
                    .node_count = divide_up(step.task_count, per_node),
                    .task_on_node = step.index_below(environment, starter.local_rank, step.task_count),
                    .tasks_on_node = per_node};

  step.scheduler.may_bind_cpus = starter.name == "mpirun";

  // Some of these ids are unique only on mpirun's host, or within one allocation.
  auto id = environment.non_empty(starter.id).value_or(read_hydra_address());
  for (const char* variable : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"})
    id += ' ' + environment.get(variable).value_or("");
  step.name = fmt::format("{:016x}", stable_hash(id));
  return step;
}

}  // namespace

std::optional<Step> detect_mpi_step(const Environment& environment, const SlurmTask& slurm_task) {
  for (const Starter& starter : kStarters) {
    if (!environment.get(starter.rank) || !environment.get(starter.local_rank)) continue;
    const auto is_inherited = [&](std::string_view name) {
      return environment.get(name) == slurm_task.environment.get(name);
    };
    if (!std::ranges::all_of(std::array{starter.local_rank, starter.rank, starter.size, starter.id}, is_inherited))
      return read_step(starter, environment);
  }
  return std::nullopt;
}

}  // namespace ddp
