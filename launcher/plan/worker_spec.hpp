#pragma once

#include "launcher/plan/node_plan.hpp"
#include "launcher/process/spawn.hpp"

namespace ddp::launcher {

/// One worker of one attempt.
struct WorkerSpec {
  int rank = 0;
  int local_rank = 0;
  std::string gpu;
  std::vector<std::string> arguments;  ///< With argv[0].
  Environment::Variables variables;    ///< On top of the launcher's own.
  gpu::CpuSet cpus;
};

/// The variables that are the same for all of this launcher's workers, in every attempt.
Environment::Variables node_variables(const JobSpec& spec, const NodePlan& plan, const Environment& inherited);

/// torchrun's contract and our additions, for `plan.slots[index]`. The agent adds the variables that
/// depend on files and interfaces.
WorkerSpec make_worker_spec(const JobSpec& spec, const NodePlan& plan, const protocol::Assignment& assignment,
                            int index, const Environment& inherited);

Command make_command(const JobSpec& spec, const WorkerSpec& worker, const Environment& inherited);

}  // namespace ddp::launcher
