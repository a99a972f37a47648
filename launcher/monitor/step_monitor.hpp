#pragma once

#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Follows this node's steps in one attempt, for its ledger and for node rank 0. It does nothing before the first.
class StepMonitor {
 public:
  explicit StepMonitor(AttemptState& attempt);
  StepMonitor(StepMonitor&&) = delete;

  /// The workers are being stopped, or have ended.
  void stop();
  /// Stops without taking in the last steps.
  void cancel();

 private:
  void start();
  void suggest_preload();
  void check();
  void look();
  void count_steps(bool was_suspended = false);
  void send_steps();
  Duration interval(TimePoint now) const;

  AttemptState& attempt_;
  RunRecord& record_ = attempt_.context.record;
  io::Timer timer_{attempt_.context.loop};
  TimePoint started_ = Clock::now();
  std::optional<TimePoint> next_check_;
  bool is_looking_ = false;
  bool is_stopped_ = false;
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
