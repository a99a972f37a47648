#pragma once

#include "base/unique_fd.hpp"
#include "launcher/process/spawn.hpp"

namespace ddp::launcher {

/// The keeper's handle on the Python process that forks --preload's workers. The keeper reaps it.
class WarmProcess {
 public:
  struct Order {
    Command command;
    std::array<int, 3> stdio;
  };

  /// The process's stdin is a socket, whose other end is `control`. Throws std::system_error.
  WarmProcess(const Command& command, std::array<int, 3> stdio, UniqueFd control);

  pid_t pid() const { return pid_; }

  /// As spawn() for each, for a caller that is a subreaper. Blocks for the forks. After an error, none of them runs.
  std::vector<pid_t> fork_workers(std::vector<Order> orders, TimePoint deadline) const;

 private:
  /// Gives the socket on which the worker's pid comes.
  UniqueFd send_order(Order& order, bool is_last) const;

  pid_t pid_;
  std::vector<std::string> environment_;
  UniqueFd control_;
};

}  // namespace ddp::launcher
