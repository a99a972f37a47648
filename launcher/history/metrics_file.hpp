#pragma once

// Reading metrics.jsonl.

#include <optional>
#include <vector>

#include "launcher/history/run_files.hpp"

namespace ddp::launcher {

/// Readers keep no more names than this, since a script may make up a new one at every step.
inline constexpr std::size_t kMostMetrics = 1000;

struct MetricsRow {
  /// Over the ranks.
  struct Value {
    double mean = 0;
    double min = 0;
    double max = 0;
  };

  double time = 0;
  std::int64_t attempt = 0;
  std::optional<std::int64_t> step;
  std::int64_t ranks = 1;
  std::vector<std::pair<std::string, std::optional<Value>>> metrics;  ///< Without a value if it was not finite.
};

/// Gives the rows in the file's last `bytes`, and returns the number of damaged lines. Throws LaunchError for a row of
/// a newer version.
std::size_t for_each_metrics_row(const RunFiles& files, std::uint64_t bytes,
                                 const std::function<void(const MetricsRow&)>& take);

}  // namespace ddp::launcher
