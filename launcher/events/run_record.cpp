#include "launcher/events/run_record.hpp"

#include <cmath>

#include "base/json.hpp"
#include "base/text.hpp"
#include "launcher/events/json_files.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kShortestSaveInterval = 1s;
constexpr Duration kLongestSaveInterval = 60s;
constexpr Duration kSaveIntervalPerRank = 20ms;

/// As text, since a json would give every digit of a large job's million numbers.
std::string ratios(const std::vector<Timeline::Cell>& cells, float Timeline::Cell::* part,
                   float Timeline::Cell::* whole, float most) {
  std::vector<std::string> numbers;
  numbers.reserve(cells.size());
  for (const auto& cell : cells) {
    const float ratio = cell.*whole > 0 ? cell.*part / cell.*whole : NAN;
    numbers.push_back(std::isfinite(ratio) ? fmt::format("{:.3g}", std::min(ratio, most)) : "null");
  }
  return fmt::format("[{}]", join(numbers, ","));
}

}  // namespace

std::string timeline_file(const RunFigures& figures, TimePoint now, std::chrono::system_clock::time_point time) {
  using Cell = Timeline::Cell;
  const Timeline& timeline = figures.timeline;
  const double written = to_seconds(time.time_since_epoch());
  std::vector<std::string> rows;
  for (const auto& [rank, row] : timeline.rows()) {
    rows.push_back(fmt::format(R"({{"rank":{},"host":{},"step_time":{},"waiting":{},"loading":{}}})", rank,
                               json_text(row.host), ratios(row.cells, &Cell::seconds, &Cell::steps, INFINITY),
                               ratios(row.cells, &Cell::waited, &Cell::measured, 1),
                               ratios(row.cells, &Cell::loading, &Cell::measured, 1)));
  }
  auto head = json_text({{"version", kTimelineVersion},
                         {"time", written},
                         {"started", written - to_seconds(now - timeline.started())},
                         {"period", to_seconds(timeline.period())},
                         {"step", figures.step},
                         {"metrics", figures.metrics.values()},
                         {"ledger", ledger_seconds(figures.ledger)}});
  head.pop_back();
  return fmt::format("{},\"ranks\":[{}]}}\n", head, join(rows, ","));
}

void RunRecord::add_steps(const RankSteps& news) {
  figures_.timeline.add(news, Clock::now());
  save_soon();
}

void RunRecord::set_step(std::int64_t step) {
  figures_.step = step;
  save_soon();
}

void RunRecord::set_metric(const std::string& name, int ranks, double mean) {
  figures_.metrics.add(name, ranks, std::isfinite(mean) ? std::optional(mean) : std::nullopt);
}

/// Ever more seldom, since the folder may be on a shared file system.
void RunRecord::save_soon() {
  if (is_due_) return;
  is_due_ = true;
  const auto& timeline = figures_.timeline;
  const auto interval =
      std::max((Clock::now() - timeline.started()) / 20, std::ssize(timeline.rows()) * kSaveIntervalPerRank);
  timer_.after(std::clamp(interval, kShortestSaveInterval, kLongestSaveInterval), [this] {
    is_due_ = false;
    save(ledger_.totals(Clock::now()));
  });
}

Ledger::Totals RunRecord::finish(Ledger::End end, TimePoint now) {
  timer_.cancel();
  const auto totals = ledger_.final_totals(end, now);
  if (logs_.kept() && figures_.step) save(totals);
  return totals;
}

void RunRecord::save(const Ledger::Totals& ledger) {
  figures_.ledger = ledger;
  logs_.replace("timeline.json", [figures = figures_, now = Clock::now(), time = std::chrono::system_clock::now()] {
    return timeline_file(figures, now, time);
  });
}

}  // namespace ddp::launcher
