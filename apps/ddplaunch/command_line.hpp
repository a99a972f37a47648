#pragma once

#include "apps/ddplaunch/flags/options.hpp"

namespace ddp::cli {

/// Reads flags up to the first other word, which starts the program's. Underscores may stand for
/// hyphens, and the last of a repeated flag wins. Throws LaunchError.
Options parse_command_line(const std::vector<std::string>& arguments, const Environment& environment);

/// What follows `ddplaunch status` or `ddplaunch serve`.
struct CommandWords {
  std::string operand;
  std::vector<std::string> more_operands;         ///< Only for a command that takes several.
  std::map<std::string_view, std::string> flags;  ///< Those that have a value, and the switches that are on.

  bool is_on(std::string_view flag) const { return flags.contains(flag); }
  std::optional<std::string> get(std::string_view flag) const;
};

/// Throws LaunchError.
CommandWords parse_command(std::string_view name, std::vector<std::string> arguments);

}  // namespace ddp::cli
