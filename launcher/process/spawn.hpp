#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/exit_status.hpp"
#include "base/time.hpp"

namespace ddp::launcher {

struct Command {
  std::string executable;
  std::vector<std::string> arguments;    ///< With argv[0].
  std::vector<std::string> environment;  ///< "NAME=value".
  std::vector<int> cpus;                 ///< Empty to inherit.
};

/// Starts a child that leads a new session, has no signal blocked, and is killed when the calling thread
/// ends. `stdio` become its descriptors 0 to 2; all others must be close-on-exec. The caller reaps it,
/// also if it could not execute. Throws std::system_error.
pid_t spawn(const Command& command, std::array<int, 3> stdio);

ExitStatus decode_wait_status(int status);

/// Reaps one child, or gives nothing at the deadline. SIGCHLD must be blocked.
std::optional<ExitStatus> await_child(pid_t pid, TimePoint deadline);

}  // namespace ddp::launcher
