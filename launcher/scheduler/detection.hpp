#pragma once

#include "base/scheduler/step.hpp"

namespace ddp::launcher {

struct Detection {
  std::optional<Step> step;
  std::optional<std::string> if_alone;  ///< Without a step: a warning for a job of one node in a larger allocation.
};

/// Finds the innermost program that started this launcher as one of several tasks. With `slurm_only`, as for a command
/// line that places its nodes by itself, the others are ignored. Reads files. Throws LaunchError.
Detection detect_step(const Environment& environment, const std::vector<std::string>& command, bool slurm_only);

}  // namespace ddp::launcher
