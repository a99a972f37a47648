#pragma once

#include "base/time.hpp"

namespace ddp::protocol {

/// Notices that this process did not run for a while, as after Ctrl-Z or `scontrol suspend`. Nobody could be heard in
/// that time, so it must not count as anybody's silence. The owner has to wake by next_check().
class SuspensionDetector {
 public:
  SuspensionDetector(Duration interval, TimePoint now) : interval_(interval), awake_at_(now) {}

  /// To be called whenever the owner runs. Returns for how long it was suspended, or zero.
  Duration wake(TimePoint now) {
    const Duration gap = now - awake_at_;
    awake_at_ = now;
    return gap > 2 * interval_ ? gap : Duration::zero();
  }

  TimePoint next_check() const { return awake_at_ + interval_; }

 private:
  Duration interval_;
  TimePoint awake_at_;
};

/// Moves a time that is set. The clock's two ends stand for none.
inline void postpone(TimePoint& time, Duration delay) {
  if (time != kNever && time != TimePoint::min()) time += delay;
}

}  // namespace ddp::protocol
