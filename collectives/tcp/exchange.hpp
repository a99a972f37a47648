#pragma once

// The traffic of one call. Whichever of its flows it waits for, all of them move, so that two ranks that both send
// cannot block each other. Each flow starts with the sender's call, which the receiver compares with its own.

#include <sys/uio.h>

#include "collectives/tcp/connections.hpp"

namespace ddp::detail::tcp {

/// The bytes of one call on one link in one direction. Buffers must stay until their bytes have moved.
class Flow {
 public:
  /// `piece_bytes` must be the same at both ends.
  Flow(const Request& request, Link link, bool sending, std::uint64_t piece_bytes);
  Flow(Flow&&) = delete;

  /// Queues bytes to send, or room to receive into. Returns the position of their end.
  std::size_t add(const std::byte* data, std::size_t bytes);

 private:
  friend class Exchange;

  struct Header {
    CallRecord call;
    std::uint64_t piece_bytes;
  };

  bool is_idle() const { return moved_ == added_; }
  short event() const { return sending_ ? POLLOUT : POLLIN; }
  /// One system call. Throws Failure.
  void move(const RankTable& rank_table);
  void check_header(const RankTable& rank_table) const;

  const Request& request_;
  Link link_;
  bool sending_;
  std::uint64_t piece_bytes_;
  /// At the receiving end, the sender's overwrites it.
  Header header_;
  int socket_ = -1;
  /// It has found its socket full or empty.
  bool is_blocked_ = false;
  /// Its socket's place among those polled.
  std::size_t polled_at_ = 0;
  std::vector<iovec> buffers_;
  std::size_t added_ = 0;
  std::size_t moved_ = 0;
};

/// For one thread. Throws Failure.
class Exchange {
 public:
  /// `progress`, if not null, grows while a long wait gets on.
  Exchange(GroupContext& context, Connections& connections, const Request& request,
           std::atomic<std::uint64_t>* progress = nullptr)
      : context_(context), connections_(connections), request_(request), progress_(progress) {}

  /// A collective's flows. Each is opened at its first use, which the peer must match.
  Flow& to(int peer, std::uint64_t piece_bytes = 0) {
    return open(request_, {peer, Link::Use::collectives}, true, piece_bytes);
  }
  Flow& from(int peer, std::uint64_t piece_bytes = 0) {
    return open(request_, {peer, Link::Use::collectives}, false, piece_bytes);
  }

  /// A send or a recv.
  void add_message(const Request& message);

  /// Moves what can be moved without waiting. Returns whether anything was.
  bool advance();
  void wait(const Flow& flow, std::size_t position);

  /// Waits for all flows, and until what was sent has left this machine. The kernel would give up on the rest if this
  /// process ended while its peer was busy.
  void finish();

 private:
  Flow& open(const Request& request, Link link, bool sending, std::uint64_t piece_bytes);
  /// Waits until a flow may be able to move, or for `limit`.
  void poll(Duration limit);
  /// `gone` holds since when a peer has been known to be gone.
  void look_for_trouble(const WaitDeadline& wait_deadline, const Flow& awaited, std::optional<TimePoint>& gone);
  void await_departure(const Flow& flow);

  GroupContext& context_;
  Connections& connections_;
  const Request& request_;
  std::atomic<std::uint64_t>* progress_;
  std::map<std::pair<Link, bool>, Flow> flows_;
  /// One for each link at most, as poll() takes no more entries than there may be descriptors.
  std::vector<pollfd> polled_;
  bool is_connecting_ = false;
};

}  // namespace ddp::detail::tcp
