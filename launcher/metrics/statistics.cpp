#include "launcher/metrics/statistics.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::launcher {

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

RankSplit split_at_widest_gap(const std::map<int, double>& by_rank, std::size_t most_low) {
  std::vector<std::pair<double, int>> sorted;
  sorted.reserve(by_rank.size());
  for (const auto& [rank, value] : by_rank) sorted.emplace_back(value, rank);
  std::ranges::sort(sorted);
  RankSplit split;
  std::size_t first_high = sorted.size();
  for (std::size_t index = 1; index < sorted.size() && index <= most_low; ++index) {
    const double gap = sorted[index].first - sorted[index - 1].first;
    if (gap <= split.gap) continue;
    split.gap = gap;
    first_high = index;
  }
  for (std::size_t index = 0; index < sorted.size(); ++index)
    (index < first_high ? split.low : split.high).push_back(sorted[index].second);
  std::ranges::sort(split.low);
  std::ranges::sort(split.high);
  return split;
}

void LatestMeans::add(const std::string& name, std::int64_t ranks, std::optional<double> mean) {
  if (ranks_.size() >= most_names_ && !ranks_.contains(name)) return;
  if (ranks >= ranks_[name] || !mean) values_[name] = mean;
  ranks_[name] = ranks;
}

std::string format_share(double share) { return fmt::format("{:.0f}%", 100 * share); }

}  // namespace ddp::launcher
