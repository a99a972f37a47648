#pragma once

#include "apps/ddplaunch/commands/entry_points.hpp"
#include "apps/ddplaunch/flags/options.hpp"
#include "apps/ddplaunch/manual/manual.hpp"

namespace ddp::cli {

/// Reads flags up to the first other word, which starts the program's. Underscores may stand for
/// hyphens, and the last of a repeated flag wins. Throws LaunchError.
Options parse_command_line(const std::vector<std::string>& arguments, const Environment& environment);

/// What follows `ddplaunch status` and `ddplaunch serve`. They throw LaunchError.
StatusFlags parse_status_flags(std::vector<std::string> arguments);
ServeFlags parse_serve_flags(std::vector<std::string> arguments);

}  // namespace ddp::cli
