#pragma once

#include <optional>

#include "base/time.hpp"

namespace ddp::protocol {

/// The job's one restart budget. Two restarts in a row are immediate; after that the delay doubles
/// from half a second, until an attempt lasts a minute and so ends the crash loop.
class RestartPolicy {
 public:
  RestartPolicy(int max_restarts, Duration max_delay) : max_restarts_(max_restarts), max_delay_(max_delay) {}

  /// Spends a restart and returns how long to wait before it, or nothing if none is left.
  std::optional<Duration> spend(Duration attempt_lasted);

  /// Takes over the count from an earlier coordinator.
  void used_at_least(int restarts) { used_ = std::max(used_, restarts); }
  int used() const { return used_; }

 private:
  int max_restarts_;
  Duration max_delay_;
  int used_ = 0;
  int in_a_row_ = 0;
};

}  // namespace ddp::protocol
