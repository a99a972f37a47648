#pragma once

#include <termios.h>

#include <optional>

#include "base/unique_fd.hpp"

namespace ddp::launcher {

/// What a worker writes to, and what the launcher reads it from.
struct StreamEnds {
  UniqueFd ours;
  UniqueFd workers;
};

/// Throws std::system_error.
StreamEnds open_pipe();

/// A pseudo-terminal as large as `real_terminal` that passes bytes unchanged, so that a worker keeps its
/// colours and line buffering. A pipe if the system has none to give. Throws std::system_error.
StreamEnds open_pseudo_terminal(int real_terminal);

void copy_window_size(int from, int to);

/// Puts the modes of a terminal on stdin back, since a worker killed at a prompt leaves it without echo.
class TerminalModes {
 public:
  TerminalModes();
  TerminalModes(TerminalModes&&) = delete;
  ~TerminalModes();

 private:
  std::optional<termios> saved_;
};

}  // namespace ddp::launcher
