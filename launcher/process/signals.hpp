#pragma once

#include <sys/types.h>

#include <optional>
#include <set>

#include "base/io/event_loop.hpp"

namespace ddp::launcher {

/// Blocks signals in this thread and in those it starts, so that they wait for a SignalWatcher.
void block_signals(const std::set<int>& signals);

/// Leaves out those that were inherited as ignored, as under nohup.
std::set<int> without_ignored(std::set<int> signals);

/// One of `signals` that is waiting, or 0.
int pending_signal(const std::set<int>& signals);

/// Takes a blocked signal. False if the deadline, or an interruption, came first.
bool await_signal(int signal, TimePoint deadline);

/// Stops this process as Ctrl-Z would, and returns when it is continued. SIGTSTP must be blocked.
void suspend_self();

/// Hands blocked signals to the loop.
class SignalWatcher {
 public:
  SignalWatcher(io::EventLoop& loop, const std::set<int>& signals, std::function<void(int)> on_signal);

  struct Sender {
    pid_t pid;
    uid_t user;
  };
  /// Of the signal that is being handled. Nothing if it is the kernel's, as from a terminal.
  const std::optional<Sender>& sender() const { return sender_; }

 private:
  void read();

  io::Watched descriptor_;
  std::optional<Sender> sender_;
  std::function<void(int)> on_signal_;
};

}  // namespace ddp::launcher
