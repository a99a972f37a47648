#pragma once

// Reading timeline.json.

#include "launcher/history/run.hpp"

namespace ddp::launcher {

/// A value for each column, NaN where there is none. It may be shorter than others.
using ColumnValues = std::vector<float>;

struct RankHistory {
  std::int64_t rank = 0;
  std::string host;
  ColumnValues step_time;  ///< In seconds.
  ColumnValues waiting;    ///< As a share of that, from 0 to 1.
  ColumnValues loading;    ///< Likewise.
};

/// Empty if the file is missing or unusable.
struct PastTimeline {
  double time = 0;
  double started = 0;
  double period = 0;
  std::optional<std::int64_t> step;
  LatestMetrics metrics;
  PastLedger ledger;
  std::vector<RankHistory> ranks;
  std::string trouble;  ///< A sentence, if some or all of the file had to be left out.
};

enum class TimelinePart { totals, with_ranks };

/// Throws LaunchError for a file of a newer version.
PastTimeline read_timeline(const RunFiles& files, TimelinePart part);

}  // namespace ddp::launcher
