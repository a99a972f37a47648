#pragma once

#include <span>
#include <vector>

#include "base/environment.hpp"

namespace ddp::cli {

/// `arguments` follow `ddplaunch doctor`. Returns the exit status: 1 if it found a problem. Throws LaunchError.
int run_doctor(std::vector<std::string> arguments, const Environment& environment,
               const std::optional<std::string>& secret_variable, std::span<char*> argv);

}  // namespace ddp::cli
