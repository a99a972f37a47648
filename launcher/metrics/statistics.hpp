#pragma once

#include <cstdint>
#include <map>
#include <optional>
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

/// The latest mean of each metric, or nothing for one that was not finite.
///
/// A job's last row often lacks the ranks that never got that far, and could hide their NaN. So a mean is passed over
/// if it is of fewer ranks than the one before.
class LatestMeans {
 public:
  explicit LatestMeans(std::size_t most_names) : most_names_(most_names) {}

  void add(const std::string& name, std::int64_t ranks, std::optional<double> mean);
  const std::map<std::string, std::optional<double>>& values() const { return values_; }

 private:
  std::size_t most_names_;
  std::map<std::string, std::optional<double>> values_;
  std::map<std::string, std::int64_t> ranks_;
};

/// "17%", of 0.17.
std::string format_share(double share);

}  // namespace ddp::launcher
