#pragma once

#include <deque>

#include "launcher/diagnosis/rank_sample.hpp"

namespace ddp::launcher {

/// In seconds, all by the rank's own clock.
struct StepTime {
  std::int64_t number = 0;
  double seconds = 0;
  std::optional<double> waited;  ///< For other ranks. It is known if `loading` is.
  double loading = 0;
};

struct RankSteps {
  int rank = 0;
  std::string host;
  double age = 0;  ///< Of the last step.
  std::vector<StepTime> steps;
};

/// One rank's latest steps in an attempt: those of its step clock, or else those that it reports. Pure.
class StepHistory {
 public:
  /// Of the time that some steps took.
  struct Shares {
    double waiting = 0;
    double loading = 0;
  };

  void clocked(const StepSample& clock);
  void reported(std::int64_t step, TimePoint now);

  const std::deque<StepSample::Step>& steps() const { return steps_; }
  /// Whether there were steps before those.
  bool is_cut() const { return is_cut_; }
  std::optional<Shares> recent_shares() const;

  /// Those that no earlier call has given. It keeps back steps whose waits a GPU has yet to measure.
  RankSteps take_new(TimePoint now);

 private:
  std::deque<StepSample::Step> steps_;
  bool has_clock_ = false;
  bool is_cut_ = false;
  TimePoint taken_until_;
};

}  // namespace ddp::launcher
