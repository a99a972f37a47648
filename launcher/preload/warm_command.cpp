#include "launcher/preload/warm_command.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::launcher {

Command make_warm_command(const JobSpec& spec, const NodePlan& plan, const Environment& inherited,
                          std::vector<std::string> python_path, pid_t keeper) {
  WorkerSpec warm{.arguments = spec.program.whole_command(), .variables = node_variables(spec, plan, inherited)};
  warm.arguments.insert(warm.arguments.begin() + 2, {"-c", "pass"});  // After "python -u".
  const auto& cpus = plan.slots.front().cpus;
  if (std::ranges::all_of(plan.slots, [&](const auto& slot) { return slot.cpus == cpus; })) warm.cpus = cpus;

  std::vector<std::string> withheld = {"TORCHELASTIC_ERROR_FILE", "DDP_REPORT_FILE"};
  if (spec.timer_file) withheld.emplace_back("TORCHELASTIC_TIMER_FILE");
  for (const auto& variable : make_worker_spec(spec, plan, {}, 0, inherited).variables) {
    if (!warm.variables.contains(variable.first)) withheld.push_back(variable.first);
  }

  if (const auto own = inherited.non_empty("PYTHONPATH")) python_path.push_back(*own);
  warm.variables.insert({{"PYTHONPATH", join(python_path, ":")},
                         {"DDP_WARM_KEEPER", fmt::to_string(keeper)},
                         {"DDP_WARM_MODULES", join(spec.preload, ",")},
                         {"DDP_WARM_WITHHELD", join(withheld, ",")}});
  return make_command(spec.program, warm, inherited);
}

}  // namespace ddp::launcher
