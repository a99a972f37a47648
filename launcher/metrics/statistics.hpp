#pragma once

#include <map>
#include <string>
#include <vector>

namespace ddp::launcher {

/// 0 of no values.
double median(std::vector<double> values);

/// Ranks, on either side of the widest gap between their values.
struct RankSplit {
  std::vector<int> low;
  std::vector<int> high;
  double gap = 0;
};

/// Of the gaps that have at most `most_low` ranks below them. Where there is none, all ranks are `low`.
RankSplit split_at_widest_gap(const std::map<int, double>& by_rank, std::size_t most_low);

/// "17%", of 0.17.
std::string format_share(double share);

}  // namespace ddp::launcher
