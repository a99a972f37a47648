#pragma once

#include <algorithm>
#include <deque>

#include "base/time.hpp"

namespace ddp::launcher {

/// Foresees when the next checkpoint will be complete, from the intervals between the latest. Pure.
class SaveForecast {
 public:
  /// What a stop and a requeue may take.
  static constexpr Duration kTimeToStop = 10s;

  explicit SaveForecast(TimePoint started) : last_(started) {}

  void restarted(TimePoint at) { last_ = at; }

  void saved(TimePoint at) {
    constexpr std::size_t kMostIntervals = 5;
    if (!intervals_.empty() && at < last_ + 1s) return;  // Another file of the same save.
    intervals_.push_back(at - last_);
    if (intervals_.size() > kMostIntervals) intervals_.pop_front();
    last_ = std::max(last_, at);
  }

  /// These two need a save.
  Duration interval() const { return *std::ranges::max_element(intervals_); }
  bool next_fits_before(TimePoint limit) const { return last_ + interval() + interval() / 10 + kTimeToStop < limit; }

 private:
  TimePoint last_;
  std::deque<Duration> intervals_;
};

}  // namespace ddp::launcher
