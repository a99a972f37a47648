#include "launcher/metrics/metrics_merger.hpp"

#include <algorithm>
#include <cmath>

namespace ddp::launcher {

constexpr Duration kTimeToLearn = 1s;
constexpr Duration kLongestWait = 5s;
constexpr std::size_t kMostOpenRows = 10'000;
constexpr std::size_t kMostSeries = 1000;

void MetricsMerger::add(const Report& report, TimePoint now) {
  if (report.rank < 0 || report.rank >= world_size_) return;
  const auto rank = static_cast<std::size_t>(report.rank);
  Key key{"", report.step};
  for (const auto& entry : report.metrics) key.first += entry.first + '\0';

  // A rank fills the rows of one key in order, so those that have it come first.
  auto& rows = by_key_[key];
  auto place = std::ranges::partition_point(rows, [&](const Row* row) -> bool { return row->has_rank[rank]; });
  if (place == rows.end()) {
    open_.push_back({key, now, std::vector<bool>(static_cast<std::size_t>(world_size_)), {report.step}});
    place = rows.insert(place, &open_.back());
  }
  Row& row = **place;
  row.has_rank[rank] = true;
  ++row.merged.ranks;
  for (const auto& [name, reported] : report.metrics) {
    const double value = reported.value_or(std::nan(""));
    auto& [sum, min, max] = row.merged.metrics.try_emplace(name, 0, value, value).first->second;
    sum += value;
    min = std::isnan(sum) ? sum : std::min(min, value);
    max = std::isnan(sum) ? sum : std::max(max, value);
  }

  if (series_.size() >= kMostSeries) series_.clear();
  auto& series = series_.try_emplace(key.first, now).first->second;
  series.most_ranks = std::max(series.most_ranks, row.merged.ranks);
}

TimePoint MetricsMerger::due_at(const Row& row) const {
  if (row.merged.ranks == world_size_ || open_.size() > kMostOpenRows) return row.began;
  const auto series = series_.find(row.key.first);
  const bool as_usual = series != series_.end() && row.merged.ranks >= series->second.most_ranks;
  return as_usual ? series->second.began + kTimeToLearn : row.began + kLongestWait;
}

std::vector<MergedReport> MetricsMerger::take_due(TimePoint now) {
  std::vector<MergedReport> due;
  for (; !open_.empty() && due_at(open_.front()) <= now; open_.pop_front()) {
    const auto rows = by_key_.find(open_.front().key);
    rows->second.pop_front();
    if (rows->second.empty()) by_key_.erase(rows);
    due.push_back(std::move(open_.front().merged));
  }
  return due;
}

}  // namespace ddp::launcher
