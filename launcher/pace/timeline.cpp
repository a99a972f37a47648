#include "launcher/pace/timeline.hpp"

#include <ranges>
#include <utility>

namespace ddp::launcher {

void Timeline::Cell::add(const Cell& other) {
  steps += other.steps;
  seconds += other.seconds;
  measured += other.measured;
  waited += other.waited;
  loading += other.loading;
}

void Timeline::add(const RankSteps& news, TimePoint now) {
  while (std::cmp_greater_equal((now - started_) / period_, kMostColumns)) double_period();
  Row& row = rows_[news.rank];
  row.host = news.host;
  auto ended = now - from_seconds(news.age);
  for (const auto& step : std::views::reverse(news.steps)) {
    ended = std::max(ended, started_);
    const auto column = static_cast<std::size_t>((ended - started_) / period_);
    row.cells.resize(std::max(row.cells.size(), column + 1));
    const auto seconds = static_cast<float>(step.seconds);
    row.cells[column].add({1, seconds, step.waited ? seconds : 0, static_cast<float>(step.waited.value_or(0)),
                           static_cast<float>(step.loading)});
    ended -= from_seconds(step.seconds);
  }
}

void Timeline::double_period() {
  period_ *= 2;
  for (auto& entry : rows_) {
    auto& cells = entry.second.cells;
    std::vector<Cell> merged((cells.size() + 1) / 2);
    for (std::size_t column = 0; column < cells.size(); ++column) merged[column / 2].add(cells[column]);
    cells = std::move(merged);
  }
}

}  // namespace ddp::launcher
