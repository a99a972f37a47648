#pragma once

#include "launcher/pace/step_history.hpp"

namespace ddp::launcher {

/// Each rank's steps over a whole run, in a bounded number of columns. When they are full, each two become one. Pure.
class Timeline {
 public:
  static constexpr std::size_t kMostColumns = 256;

  /// Sums over the steps that ended in a column.
  struct Cell {
    float steps = 0;
    float seconds = 0;
    float measured = 0;  ///< The seconds of those whose waits are known.
    float waited = 0;
    float loading = 0;

    void add(const Cell& other);
  };
  struct Row {
    std::string host;
    std::vector<Cell> cells;
  };

  explicit Timeline(TimePoint started) : started_(started) {}

  void add(const RankSteps& news, TimePoint now);

  TimePoint started() const { return started_; }
  Duration period() const { return period_; }
  const std::map<int, Row>& rows() const { return rows_; }

 private:
  void double_period();

  TimePoint started_;
  Duration period_ = 250ms;
  std::map<int, Row> rows_;
};

}  // namespace ddp::launcher
