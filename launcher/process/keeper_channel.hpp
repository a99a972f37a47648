#pragma once

// How the launcher and its keeper talk. Both are the same binary, so a packet is a plain struct.

#include <deque>

#include "base/io/event_loop.hpp"
#include "launcher/process/spawn.hpp"

namespace ddp::launcher {

struct Packet {
  enum class Type {
    // Orders.
    spawn,         ///< With four descriptors: a packed Command, then stdin, stdout and stderr.
    fork_warm,     ///< The same, through the warm process, or cold if that fails. It may wait for the next.
    end_of_batch,  ///< No more fork_warm follows.
    spawn_warm,    ///< The same for the warm process itself, and as a fifth the other end of its stdin.
    stop_rank,     ///< `value` is the signal.
    notify_rank,   ///< `value` is the signal.
    sweep,         ///< SIGTERM to all that is left, once those told to stop have gone.
    signal_all,    ///< `value` is the signal.
    lease,         ///< Pause everything at `until`, and start nothing after it. A later lease continues it all.
    hold,          ///< Keep these descriptors open, in place of any before, for as long as a worker may live.
    // News.
    started,       ///< `value` is the pid.
    start_failed,  ///< `value` is the errno.
    exited,        ///< `value` is the wait status.
    paused,        ///< One of its children was stopped by a signal, and not for its lease.
    swept,         ///< The sweep has signalled the processes in `text`, which torchrun would have left running.
    all_gone,      ///< The keeper has no descendants but the warm process and its own.
    warm_started,  ///< `value` is the pid.
    warm_failed,   ///< It did not start or fork, and is killed. `value` is the errno.
    warm_exited,   ///< `value` is the wait status.
    signalled,     ///< The keeper itself got the signal in `value`.
  };

  Type type{};
  int worker = 0;
  int value = 0;
  TimePoint until;
  std::array<char, 512> text{};  ///< Ends with a NUL.
};

/// Packets over a SOCK_SEQPACKET socket. Sending never blocks, so neither side can stall the other.
class KeeperChannel {
 public:
  struct Handlers {
    std::function<void(const Packet&, std::vector<UniqueFd>)> on_packet;
    std::function<void()> on_idle;  ///< All that had arrived is handled. May be empty.
    std::function<void()> on_closed;
  };

  /// Handlers must not destroy the channel.
  KeeperChannel(io::EventLoop& loop, UniqueFd socket, Handlers handlers);

  void send(Packet packet, std::vector<UniqueFd> descriptors = {});

 private:
  void read();
  void write();

  io::Watched socket_;
  io::Timer retry_;
  Handlers handlers_;
  std::deque<std::pair<Packet, std::vector<UniqueFd>>> outbox_;
};

/// A command can be larger than any packet, so it travels in a memory file. Throws std::system_error.
UniqueFd pack_command(const Command& command);
Command unpack_command(const UniqueFd& file);

}  // namespace ddp::launcher
