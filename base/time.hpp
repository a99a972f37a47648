#pragma once

#include <algorithm>
#include <chrono>

namespace ddp {

using namespace std::chrono_literals;

/// Every deadline is on the monotonic clock, and no point in time is ever compared across machines.
using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = Clock::duration;

inline constexpr TimePoint kNever = TimePoint::max();

/// To the microsecond.
constexpr double to_seconds(Duration duration) {
  return static_cast<double>(duration / std::chrono::microseconds(1)) / 1e6;
}

/// Clamped to between nothing and ten years, so that no sum with a time overflows.
constexpr Duration from_seconds(double seconds) {
  constexpr double kLongest = to_seconds(std::chrono::years(10));
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds > 0 ? std::min(seconds, kLongest) : 0));
}

/// When to say that a wait goes on: after a few seconds, and then at doubling intervals.
class Reminder {
 public:
  TimePoint next() const { return next_; }
  void start(TimePoint now, Duration first = 3s) {
    interval_ = first;
    next_ = now + first;
  }
  void said(TimePoint now) { start(now, std::min<Duration>(2 * interval_, 30min)); }

 private:
  TimePoint next_ = kNever;
  Duration interval_{};
};

}  // namespace ddp
