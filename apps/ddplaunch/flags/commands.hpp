#pragma once

// The one definition of the commands and their flags, and of what the manual says around the flags.

#include "apps/ddplaunch/flags/flags.hpp"

namespace ddp::cli {

struct Command {
  std::string_view name;                ///< The word after `ddplaunch`. Empty for the launcher itself.
  std::string_view operand;             ///< What follows the flags in the usage line.
  std::string_view summary;             ///< One short sentence.
  std::vector<std::string_view> notes;  ///< Paragraphs. Here and in a flag's help, backquotes mark code.
  std::vector<Flag> flags;
  bool takes_launcher_flags = false;  ///< Besides its own.
  std::vector<std::string_view> examples;

  std::string title() const;  ///< "ddplaunch status".
  std::string usage() const;
  /// Its flags, split where their group changes.
  std::vector<std::span<const Flag>> groups() const;
};

/// The launcher itself, and then the others.
std::span<const Command> commands();
inline std::span<const Command> subcommands() { return commands().subspan(1); }
/// Throws std::logic_error if there is none of that name.
const Command& command_named(std::string_view name);

}  // namespace ddp::cli
