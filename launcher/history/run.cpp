#include "launcher/history/run.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "launcher/history/metrics_file.hpp"
#include "launcher/history/run_events.hpp"
#include "launcher/history/timeline_file.hpp"
#include "launcher/metrics/statistics.hpp"
#include "launcher/pace/ledger.hpp"

namespace ddp::launcher {
namespace {

constexpr std::uint64_t kMetricsTail = std::uint64_t{1} << 20;

/// What later releases add comes after what we know, and before "other".
void sort_ledger(PastLedger& ledger) {
  std::ranges::stable_sort(ledger, {}, [](const auto& entry) {
    return std::pair(entry.first == "other", std::ranges::find(Ledger::kNames, entry.first));
  });
}

struct Progress {
  double time = 0;
  std::optional<std::int64_t> step;
  LatestMetrics metrics;
};

Progress last_rows(const RunFiles& files) {
  Progress last;
  LatestMeans means(kMostMetrics);
  std::int64_t attempt = 0;
  for_each_metrics_row(files, kMetricsTail, [&](const MetricsRow& row) {
    last.time = row.time;
    // A late rank's row may follow those of later steps, but a restart does go back.
    if (row.step) last.step = row.attempt == attempt ? std::max(last.step, row.step) : row.step;
    if (row.step) attempt = row.attempt;
    for (const auto& [name, value] : row.metrics)
      means.add(name, row.ranks, value ? std::optional(value->mean) : std::nullopt);
  });
  last.metrics = means.values();
  return last;
}

/// Either file may be the later: a job need not report, and a killed launcher leaves an old timeline.
void add_progress(const RunFiles& files, PastRun& run) {
  const auto timeline = read_timeline(files, TimelinePart::totals);
  Progress newer{timeline.time, timeline.step, timeline.metrics};
  auto older = last_rows(files);
  if (older.time > newer.time) std::swap(older, newer);
  run.step = newer.step ? newer.step : older.step;
  run.metrics = std::move(newer.metrics);
  run.metrics.merge(older.metrics);
  if (run.ledger.empty()) run.ledger = timeline.ledger;
  if (!timeline.trouble.empty()) run.warnings.push_back(timeline.trouble);
  if (!run.has_ended()) run.end = std::max(run.end, newer.time);
}

}  // namespace

std::string_view to_string(RunResult result) {
  constexpr std::array kNames = {"succeeded", "failed", "stopped", "abandoned", "ended", "running", "no end"};
  return kNames.at(static_cast<std::size_t>(result));
}

double ledger_total(const PastLedger& ledger) {
  double total = 0;
  for (const auto& [name, seconds] : ledger) total += seconds;
  return total;
}

std::optional<double> PastRun::training_share() const {
  const auto training = std::ranges::find(ledger, "training", &PastLedger::value_type::first);
  const double total = ledger_total(ledger);
  return training == ledger.end() || total <= 0 ? std::nullopt : std::optional(training->second / total);
}

PastRun read_run(const RunFiles& files) {
  auto run = run_from_events(files);
  add_progress(files, run);
  sort_ledger(run.ledger);
  if (!run.has_ended()) {
    const double now = files.written_now_by(run.pid);
    if (now > 0) run.result = RunResult::running;
    run.end = std::max(run.end, now);
    run.duration = run.end - run.start;
  }
  if (!run.attempts.items.empty() && run.attempts.items.back().node_rank != 0) {
    run.warnings.push_back(
        fmt::format("This is the folder of node rank {}. That of node rank 0 has every rank and the metrics.",
                    run.attempts.items.back().node_rank));
  }
  return run;
}

}  // namespace ddp::launcher
