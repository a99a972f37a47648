#pragma once

#include "launcher/monitor/report_collector.hpp"
#include "launcher/monitor/worker_timers.hpp"

namespace ddp::launcher {

/// The files through which one attempt's workers talk to the launcher: the Python hook, and pipes for reports and
/// timers.
class WorkerChannels {
 public:
  explicit WorkerChannels(AttemptState& attempt) : attempt_(attempt) {}

  /// Makes them, and calls back within seconds. The functions below may be used after that.
  void open(io::Callback done);
  Environment::Variables variables_for(int worker) const;
  /// Whether a process that touches the scratch folder may never come back.
  bool is_stalled() const { return !made_.answered; }
  ReportCollector& reports() { return reports_; }

 private:
  void warn_of_missing_channels();

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  ScratchFolder::Result made_;
  ReportCollector reports_{attempt_};
  std::optional<WorkerTimers> timers_;
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
