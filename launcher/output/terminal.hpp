#pragma once

#include <termios.h>

#include <optional>
#include <string_view>

#include "base/unique_fd.hpp"

namespace ddp::launcher {

/// What a worker has done in its turn to read the terminal.
enum class Turn { began, answered, ended };

/// What a worker writes to, and what the launcher reads it from.
struct StreamEnds {
  UniqueFd ours;
  UniqueFd workers;
};

/// Throws std::system_error.
StreamEnds open_pipe();

/// A pseudo-terminal that passes bytes unchanged, so that a worker keeps its colours and line buffering. A pipe if the
/// system has none to give. Throws std::system_error.
StreamEnds open_pseudo_terminal();

/// What a prefix leaves of a line. A progress bar that is any wider wraps, and then takes a new line for each update.
int columns_beside(std::string_view prefix, int columns);

void copy_window_size(int from, int to, std::string_view prefix);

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
