#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace ddp::launcher {

/// One line from one worker.
struct Report {
  int rank = 0;
  std::optional<std::int64_t> step;
  std::map<std::string, std::optional<double>> metrics;  ///< Empty for a value that is not finite.
};

struct MergedReport {
  /// All NaN if any rank's was not finite.
  struct Values {
    double sum = 0;
    double min = 0;
    double max = 0;
  };

  std::optional<std::int64_t> step;
  int ranks = 0;
  std::map<std::string, Values> metrics;
};

/// Merges the reports that have the same step and names, without knowing which ranks will report. Pure.
///
/// A row is due when every rank is in it; or as many as such rows have had, once there has been time to learn
/// that; or else after a few seconds. Rows leave in the order in which they began.
class MetricsMerger {
 public:
  explicit MetricsMerger(int world_size) : world_size_(world_size) {}

  void add(const Report& report, TimePoint now);

  /// With kNever, all of them.
  std::vector<MergedReport> take_due(TimePoint now);
  TimePoint next_deadline() const { return open_.empty() ? kNever : due_at(open_.front()); }

 private:
  using Key = std::pair<std::string, std::optional<std::int64_t>>;  // The names, and the step.

  struct Row {
    Key key;
    TimePoint began;
    std::vector<bool> has_rank;
    MergedReport merged;
  };
  struct Series {
    TimePoint began;
    int most_ranks = 0;
  };

  TimePoint due_at(const Row& row) const;

  int world_size_;
  std::deque<Row> open_;
  std::map<Key, std::deque<Row*>> by_key_;
  std::map<std::string, Series> series_;
};

}  // namespace ddp::launcher
