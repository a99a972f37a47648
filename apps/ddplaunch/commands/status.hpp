#pragma once

#include <optional>
#include <string>

namespace ddp::cli {

struct StatusFlags {
  std::string job;  ///< An id or its start, a launcher's pid, or a log folder. Empty for all.
  bool watch = false;
  bool json = false;
  bool stacks = false;
  std::optional<std::string> secret_file;
  std::string help;  ///< To print instead, if it was asked for.
};

/// Returns the exit status. Throws LaunchError.
int run_status(const StatusFlags& flags, const std::optional<std::string>& secret_variable);

}  // namespace ddp::cli
