#pragma once

#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Looks for hangs while an attempt's workers run. Node rank 0 carries out the HangPolicy. Every node alerts it to
/// ranks that may be out of action, and prints its reports.
class HangMonitor {
 public:
  explicit HangMonitor(AttemptState& attempt);
  ~HangMonitor();

  /// A rank may be out of action without having exited.
  void suspect();
  void set_paused(bool paused);
  void stop();
  /// The headline of a hang that is not over.
  const std::string& headline() const { return headline_; }

  void receive(const Alert&);
  void receive(const HangReport& report);
  void receive(const HangCleared&);

 private:
  class Detector;

  void start_detector();
  void scan_for_stopped_processes();
  /// A scheduler puts all nodes' output together, where once is enough.
  bool is_echo() const { return attempt_.assignment.node_rank != 0 && context_.spec.scheduler; }

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  std::unique_ptr<Detector> detector_;
  std::string headline_;
  bool alert_pending_ = false;
  io::Timer alert_timer_{context_.loop};
  io::Timer scan_timer_{context_.loop};
  io::Background scan_{context_.loop};
};

}  // namespace ddp::launcher
