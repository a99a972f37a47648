#include "rendezvous/protocol/heartbeat.hpp"

#include "rendezvous/protocol/suspension.hpp"

namespace ddp::protocol {

constexpr int kMissedPongs = 3;

void Heartbeat::open(Duration interval, TimePoint now) {
  *this = {};
  state_ = State::joining;
  interval_ = interval;
  joined_at_ = now;
  hear(now);
}

void Heartbeat::close() {
  state_ = State::unlinked;
  next_ping_ = kNever;
  overdue_at_ = kNever;
}

void Heartbeat::hear(TimePoint now) {
  heard_at_ = now;
  overdue_at_ = now + kMissedPongs * interval_;
}

TimePoint Heartbeat::on_pong(const Pong& pong, TimePoint now) {
  state_ = State::linked;
  interval_ = std::max<Duration>(pong.interval, 1ms);
  supports_until_ = pong.supports_until;
  // Only the answer shows the coordinator that it has this node's support, which it lacks at first and after a gap.
  if (answered_at_ + 2 * interval_ < now) next_ping_ = now;
  answered_at_ = now;
  hear(now);
  delivered_until_ = std::min(pong.ping_sent.value_or(joined_at_), now);
  return delivered_until_ + pong.lease;
}

std::optional<Ping> Heartbeat::advance(TimePoint now) {
  if (now >= overdue_at_) overdue_at_ = TimePoint::min();
  return now >= next_ping_ ? std::optional(ping(now)) : std::nullopt;
}

Ping Heartbeat::ping(TimePoint now) {
  next_ping_ = now + interval_;
  return {now, supports_until_};
}

void Heartbeat::excuse(Duration suspension) {
  postpone(heard_at_, suspension);
  postpone(overdue_at_, suspension);
}

}  // namespace ddp::protocol
