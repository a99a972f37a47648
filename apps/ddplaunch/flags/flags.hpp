#pragma once

// The one definition of the flags. Parsing, the PET_ variables, --help, the man page, docs/reference/flags.md and
// completion all come from it.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ddp::cli {

struct Flag {
  enum class Origin { torchrun, ddplaunch };

  std::string_view group;
  std::string_view name;   ///< Without dashes.
  std::string_view value;  ///< Empty for a switch. Alternatives, such as "a|b", are the only values allowed.
  std::string_view help;
  /// Only torchrun's flags can be abbreviated, so that a flag we add never breaks an existing line.
  Origin origin = Origin::torchrun;
  char letter = 0;

  bool is_switch() const { return value.empty(); }
  std::vector<std::string> choices() const;
  std::string explain_empty() const;
  std::string variable() const;  ///< "PET_NPROC_PER_NODE".
};

std::span<const Flag> flags();
const Flag* find_flag(std::string_view name);

/// The candidate that `word` is most likely a slip for, or nothing.
std::string closest_match(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace ddp::cli
