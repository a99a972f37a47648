#pragma once

#include "rendezvous/protocol/messages.hpp"

namespace ddp::protocol {

/// The pings and pongs on a member's link to its coordinator, and what they say of that link. Pure.
class Heartbeat {
 public:
  enum class State {
    unlinked,
    joining,  ///< The Join has had no answer yet.
    linked,
  };

  State state() const { return state_; }
  /// The link is kept, since it may recover, but a new one would escape TCP's backoff.
  bool is_overdue() const { return state_ != State::unlinked && overdue_at_ == TimePoint::min(); }
  /// When the coordinator was last heard, on any link.
  TimePoint heard_at() const { return heard_at_; }

  /// All that was sent on this link before then has reached the coordinator.
  TimePoint delivered_until() const { return delivered_until_; }

  /// `interval` holds until the first Pong.
  void open(Duration interval, TimePoint now);
  void close();
  /// Any message shows that the link works.
  void hear(TimePoint now);
  /// Returns when the lease that it grants ends.
  TimePoint on_pong(const Pong& pong, TimePoint now);

  /// Returns the Ping to send, if one is due.
  std::optional<Ping> advance(TimePoint now);
  Ping ping(TimePoint now);
  TimePoint next_deadline() const { return std::min(next_ping_, is_overdue() ? kNever : overdue_at_); }
  /// Takes this process's own suspension out of the coordinator's silence.
  void excuse(Duration suspension);

 private:
  State state_ = State::unlinked;
  Duration interval_{};
  TimePoint joined_at_;
  TimePoint heard_at_;
  TimePoint answered_at_ = TimePoint::min();     // By a Pong on this link.
  TimePoint supports_until_ = TimePoint::min();  // On the coordinator's clock.
  TimePoint delivered_until_ = TimePoint::min();
  TimePoint next_ping_ = kNever;
  TimePoint overdue_at_ = kNever;
};

}  // namespace ddp::protocol
