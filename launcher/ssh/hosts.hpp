#pragma once

// Reading --hosts and hostfiles. An entry is `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`, then perhaps a count of
// workers: `:N`, ` N`, ` slots=N` or ` max_slots=N`. A host may be a range, such as node[01-04].
//
// A host that is named again gets the sum of its counts. Where a name without a count is repeated, as in PBS's files,
// every such name counts 1.

#include <optional>
#include <string>
#include <vector>

namespace ddp::launcher::ssh {

struct Host {
  std::string destination;  ///< As ssh takes it. It cannot pass for an option, and has nothing that a shell acts on.
  std::optional<int> slots;
  std::optional<int> max_slots;

  bool operator==(const Host&) const = default;
};

/// Entries between commas. `source` names the list in errors. Throws LaunchError.
std::vector<Host> parse_host_list(std::string_view text, std::string_view source);

/// An entry on each line, with `#` for comments. Throws LaunchError, naming `path` and the line.
std::vector<Host> parse_hostfile(std::string_view text, std::string_view path);

}  // namespace ddp::launcher::ssh
