#pragma once

// The JSON lines that workers write to the launcher, and the one that it writes to metrics.jsonl.

#include "launcher/metrics/metrics_merger.hpp"

namespace ddp::launcher {

inline constexpr int kMetricsVersion = 1;

/// Throws std::invalid_argument, which says what is wrong with it.
Report parse_report(std::string_view line);

std::string metrics_line(const MergedReport& merged, int attempt, std::chrono::system_clock::time_point time);

/// As PyTorch's FileTimerClient writes it.
struct TimerRequest {
  int pid = 0;
  std::string scope;
  double expires_at = 0;  ///< In seconds since the epoch. Negative to cancel.
  int signal = 0;
};

std::optional<TimerRequest> parse_timer_request(std::string_view line);

}  // namespace ddp::launcher
