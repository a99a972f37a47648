#pragma once

// What editors, web pages and unset variables do to a command line. Each mistake is told as the likely cause of an
// error, or as a warning if the line works all the same.

#include "apps/ddplaunch/flags/flags.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::cli {

using Mistakes = std::vector<std::string>;

/// Of all the words after `ddplaunch`, the program's too.
Mistakes find_damaged_words(const std::vector<std::string>& words);

/// For a flag whose value is a word of its own. Throws LaunchError if the value can only be the program.
void check_for_swallowed_program(const Flag& flag, const std::string& value, std::span<const std::string> later_words,
                                 Mistakes& mistakes);

/// Throws LaunchError if the shell has put a pattern's matches in its place, so that the second would be the program.
void check_for_expanded_pattern(const Flag& flag, const std::string& value, std::span<const std::string> later_words);

/// Returns what `read` does, and adds the mistakes to a LaunchError that it throws.
template <class Read>
auto with_likely_causes(const Mistakes& mistakes, Read read) try {
  return read();
} catch (const launcher::LaunchError& error) {
  std::string text = error.what();
  for (const auto& mistake : mistakes) text += "\n  Likely cause: " + mistake;
  throw launcher::LaunchError(launcher::LaunchError::exit_status(error), "{}", text);
}

}  // namespace ddp::cli
