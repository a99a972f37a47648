#include "launcher/page/rank_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <span>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

using RankList = std::vector<const RankHistory*>;

constexpr std::size_t kMostSingleRows = 32;
constexpr std::size_t kMostOutliers = 16;
constexpr std::size_t kRankGroups = 16;
constexpr double kNoise = 0.15;  // Ranks differ by this much, of a share or of a step's time, for no reason.
constexpr std::array kRankMeasures = {&RankHistory::step_time, &RankHistory::waiting, &RankHistory::loading};

/// Summed over the columns, so that a rank that was slow for a while counts too.
std::vector<double> oddness_of(const std::vector<RankHistory>& ranks) {
  std::vector<double> oddness(ranks.size());
  for (const auto measure : kRankMeasures) {
    const auto sorted = sorted_columns(ranks, measure);
    for (std::size_t index = 0; index < ranks.size(); ++index) {
      const auto& values = ranks[index].*measure;
      for (std::size_t column = 0; column < values.size(); ++column) {
        if (std::isnan(values[column])) continue;
        const double median = sorted[column][sorted[column].size() / 2];
        const double unit = measure == &RankHistory::step_time ? std::max(median, 1e-6) : 1;
        oddness[index] += std::max(std::abs(values[column] - median) / unit - kNoise, 0.0);
      }
    }
  }
  return oddness;
}

std::set<std::size_t> find_outliers(const std::vector<RankHistory>& ranks) {
  const auto oddness = oddness_of(ranks);
  std::vector<std::size_t> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return oddness[index]; });
  const double usual = oddness[order[order.size() / 2]];
  order.resize(kMostOutliers);
  std::erase_if(order, [&](std::size_t index) { return oddness[index] <= 2 * usual + kNoise; });
  return {order.begin(), order.end()};
}

ColumnValues mean_of(std::span<const RankHistory* const> group, RankMeasure measure) {
  ColumnValues means;
  std::vector<float> counts;
  for (const auto* rank : group) {
    const auto& values = rank->*measure;
    means.resize(std::max(means.size(), values.size()), NAN);
    counts.resize(means.size());
    for (std::size_t column = 0; column < values.size(); ++column) {
      if (std::isnan(values[column])) continue;
      counts[column] += 1;
      means[column] =
          counts[column] == 1 ? values[column] : std::lerp(means[column], values[column], 1 / counts[column]);
    }
  }
  return means;
}

RankRow row_for(std::span<const RankHistory* const> group) {
  std::set<std::string> hosts;
  for (const auto* rank : group) hosts.insert(rank->host);
  RankRow row{.name = group.size() == 1 ? fmt::format("rank {}", group.front()->rank)
                                        : fmt::format("ranks {}-{}", group.front()->rank, group.back()->rank),
              .hosts = hosts.size() == 1 ? *hosts.begin() : fmt::format("{} nodes", hosts.size())};
  for (const auto measure : kRankMeasures) row.mean.*measure = mean_of(group, measure);
  return row;
}

}  // namespace

std::vector<RankRow> rank_rows(const std::vector<RankHistory>& ranks) {
  const bool is_large = ranks.size() > kMostSingleRows;
  const auto outliers = is_large ? find_outliers(ranks) : std::set<std::size_t>();
  std::vector<RankRow> rows;
  for (const auto index : outliers) {
    rows.push_back(row_for(RankList{&ranks[index]}));
    rows.back().stands_out = true;
  }
  const std::size_t size = is_large ? (ranks.size() + kRankGroups - 1) / kRankGroups : 1;
  for (std::size_t first = 0; first < ranks.size(); first += size) {
    RankList group;
    for (std::size_t index = first; index < std::min(first + size, ranks.size()); ++index) {
      if (!outliers.contains(index)) group.push_back(&ranks[index]);
    }
    if (!group.empty()) rows.push_back(row_for(group));
  }
  return rows;
}

std::vector<ColumnValues> sorted_columns(const std::vector<RankHistory>& ranks, RankMeasure measure) {
  std::vector<ColumnValues> sorted;
  for (const auto& rank : ranks) {
    const auto& values = rank.*measure;
    sorted.resize(std::max(sorted.size(), values.size()));
    for (std::size_t column = 0; column < values.size(); ++column) {
      if (!std::isnan(values[column])) sorted[column].push_back(values[column]);
    }
  }
  for (auto& column : sorted) std::ranges::sort(column);
  return sorted;
}

std::optional<double> overall(const RankHistory& rank, RankMeasure measure, double period) {
  const auto& values = rank.*measure;
  double sum = 0;
  double weights = 0;
  for (std::size_t column = 0; column < std::min(values.size(), rank.step_time.size()); ++column) {
    const double step_time = rank.step_time[column];
    if (std::isnan(values[column]) || !(step_time > 0)) continue;
    // A column holds the steps that ended in it: a period's worth, or one that took longer.
    const double seconds = std::max(period, step_time);
    const double weight = measure == &RankHistory::step_time ? seconds / step_time : seconds;
    sum += weight * values[column];
    weights += weight;
  }
  return weights > 0 ? std::optional(sum / weights) : std::nullopt;
}

}  // namespace ddp::launcher
