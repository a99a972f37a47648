#pragma once

// PBS and LSF list a job's nodes, but do not say how many tasks pbsdsh or blaunch has started on them.

#include "base/scheduler/step.hpp"

namespace ddp::launcher {

/// A step of all the allocation's nodes, or nothing in a batch script. Tasks with another `command` get another name,
/// since they may be separate jobs. Reads PBS's node file. Throws StepError or LaunchError if the variables are
/// damaged.
std::optional<Step> detect_allocation_step(const Environment& environment, const std::vector<std::string>& command);

/// For a launcher that is no task of a step: a warning if its PBS or LSF job has several nodes.
std::optional<std::string> unused_allocation_warning(const Environment& environment);

}  // namespace ddp::launcher
