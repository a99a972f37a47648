#pragma once

// Any number of values over time, in a fixed number of columns. Each keeps its extremes, so no spike is lost.

#include <map>

#include "launcher/history/metrics_file.hpp"
#include "launcher/page/time_axis.hpp"

namespace ddp::launcher {

struct Series {
  struct Column {
    double weight = 0;  ///< Of its finite values. Only if it has some do their figures count.
    double time = 0;
    MetricsRow::Value value;
    std::int64_t attempt = 0;
    std::optional<std::int64_t> first_step;
    std::optional<std::int64_t> last_step;
    std::size_t not_finite = 0;
  };

  /// `row` tells when, and for how many ranks. No `value` stands for one that is not finite.
  void add(const TimeAxis& axis, const MetricsRow& row, const std::optional<MetricsRow::Value>& value);

  std::vector<Column> columns;
  Column whole;  ///< All of them together.
  std::optional<double> last;
  std::optional<std::int64_t> first_not_finite_step;
};

/// Makes `into` stand for both.
void merge_columns(Series::Column& into, const Series::Column& later);

struct MetricSeries {
  Series steps;
  std::map<std::string, Series> metrics;
  bool has_more_names = false;
  std::size_t damaged_rows = 0;
};

/// All of metrics.jsonl. Throws LaunchError.
MetricSeries read_metric_series(const RunFiles& files, const TimeAxis& axis);

}  // namespace ddp::launcher
