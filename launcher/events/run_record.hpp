#pragma once

#include <set>

#include "launcher/metrics/statistics.hpp"
#include "launcher/output/log_folder.hpp"
#include "launcher/pace/ledger.hpp"
#include "launcher/pace/timeline.hpp"

namespace ddp::launcher {

inline constexpr int kTimelineVersion = 1;
inline constexpr std::size_t kMostRecordedMetrics = 64;

/// What is known of the training over all of a launcher's attempts.
struct RunFigures {
  Ledger::Totals ledger{};
  Timeline timeline;
  std::optional<std::int64_t> step;
  LatestMeans metrics{kMostRecordedMetrics};
};

/// timeline.json.
std::string timeline_file(const RunFigures& figures, TimePoint now, std::chrono::system_clock::time_point time);

/// Keeps those figures, and the log folder's timeline.json.
class RunRecord {
 public:
  RunRecord(io::EventLoop& loop, LogFolder& logs, TimePoint started)
      : logs_(logs), ledger_(started), figures_{.timeline = Timeline(started)}, timer_(loop) {}

  Ledger& ledger() { return ledger_; }
  void add_steps(const RankSteps& news);
  void set_step(std::int64_t step);
  void set_metric(const std::string& name, int ranks, double mean);

  /// False for a subject that it has been asked about before, so that a restart repeats no advice.
  bool is_news(const std::string& subject) { return said_.insert(subject).second; }

  /// Saves the file for the last time.
  Ledger::Totals finish(Ledger::End end, TimePoint now);

 private:
  void save_soon();
  void save(const Ledger::Totals& ledger);

  LogFolder& logs_;
  Ledger ledger_;
  RunFigures figures_;
  std::set<std::string> said_;
  io::Timer timer_;
  bool is_due_ = false;
};

}  // namespace ddp::launcher
