#include "rendezvous/protocol/restart_policy.hpp"

#include <algorithm>

namespace ddp::protocol {

constexpr int kImmediateRestarts = 2;
constexpr int kMostDoublings = 20;
constexpr Duration kFirstDelay = 500ms;
constexpr Duration kHealthyAttempt = 1min;

std::optional<Duration> RestartPolicy::spend(Duration attempt_lasted) {
  if (used_ >= max_restarts_) return std::nullopt;
  ++used_;
  if (attempt_lasted >= kHealthyAttempt) in_a_row_ = 0;
  const int doublings = in_a_row_++ - kImmediateRestarts;
  if (doublings < 0) return Duration::zero();
  return std::min(kFirstDelay * (1 << std::min(doublings, kMostDoublings)), max_delay_);
}

}  // namespace ddp::protocol
