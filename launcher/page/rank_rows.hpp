#pragma once

// Thousands of ranks in the few rows that a person can take in.

#include "launcher/history/timeline_file.hpp"

namespace ddp::launcher {

using RankMeasure = ColumnValues RankHistory::*;

struct RankRow {
  std::string name;   ///< "rank 3", or "ranks 0-63".
  std::string hosts;  ///< "node01", or "8 nodes".
  bool stands_out = false;
  RankHistory mean;
};

/// A row for each rank of a small job. Of a large one, a row for each rank that differs most from the median at any
/// time, and then the others in groups of neighbours.
std::vector<RankRow> rank_rows(const std::vector<RankHistory>& ranks);

/// The values that the ranks have in each column, in ascending order.
std::vector<ColumnValues> sorted_columns(const std::vector<RankHistory>& ranks, RankMeasure measure);

/// Over the whole run: the time of a step, or the share of all steps' time.
std::optional<double> overall(const RankHistory& rank, RankMeasure measure, double period);

}  // namespace ddp::launcher
