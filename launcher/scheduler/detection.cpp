#include "launcher/scheduler/detection.hpp"

#include "base/scheduler/mpi.hpp"
#include "launcher/scheduler/allocation.hpp"
#include "launcher/scheduler/slurm.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {

Detection detect_step(const Environment& environment, const std::vector<std::string>& command, bool slurm_only) try {
  const auto task = read_slurm_task(environment);
  if (slurm_only) return {detect_slurm_step(environment, task)};
  // An mpirun starts its daemons through the scheduler, so its tasks have the variables of both.
  auto step = detect_mpi_step(environment, task);
  if (!step) step = detect_slurm_step(environment, task);
  if (!step) step = detect_allocation_step(environment, command);
  if (step && (step->is_slurm() || step->task_count > 1)) return {std::move(step)};
  const auto warning = forgotten_srun_warning(environment, task);
  return {.if_alone = warning ? warning : unused_allocation_warning(environment)};
} catch (const StepError& error) {
  throw LaunchError("{}, or use --standalone.", error.what());
}

}  // namespace ddp::launcher
