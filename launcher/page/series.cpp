#include "launcher/page/series.hpp"

#include <algorithm>
#include <cmath>

namespace ddp::launcher {
namespace {

constexpr std::size_t kSeriesColumns = 400;

}  // namespace

void merge_columns(Series::Column& into, const Series::Column& later) {
  into.not_finite += later.not_finite;
  if (!into.first_step) into.first_step = later.first_step;
  if (later.last_step) into.last_step = later.last_step;
  if (later.weight == 0) return;
  if (into.weight == 0) into.value = later.value;
  into.weight += later.weight;
  const double share = later.weight / into.weight;
  into.time = std::lerp(into.time, later.time, share);
  // Unlike a sum, this cannot overflow.
  into.value = {std::lerp(into.value.mean, later.value.mean, share), std::min(into.value.min, later.value.min),
                std::max(into.value.max, later.value.max)};
  into.attempt = later.attempt;
}

void Series::add(const TimeAxis& axis, const MetricsRow& row, const std::optional<MetricsRow::Value>& value) {
  const Column one = {.weight = value ? static_cast<double>(row.ranks) : 0,
                      .time = row.time,
                      .value = value.value_or(MetricsRow::Value()),
                      .attempt = row.attempt,
                      .first_step = row.step,
                      .last_step = row.step,
                      .not_finite = value ? 0U : 1U};
  if (!value && whole.not_finite == 0) first_not_finite_step = row.step;
  last = value ? std::optional(value->mean) : std::nullopt;
  columns.resize(kSeriesColumns);
  const auto index = static_cast<std::size_t>(axis.percent(row.time) / 100 * kSeriesColumns);
  merge_columns(columns[std::min(index, kSeriesColumns - 1)], one);
  merge_columns(whole, one);
}

MetricSeries read_metric_series(const RunFiles& files, const TimeAxis& axis) {
  MetricSeries all;
  all.damaged_rows = for_each_metrics_row(files, kWholeFile, [&](const MetricsRow& row) {
    if (row.step) {
      const auto step = static_cast<double>(*row.step);
      all.steps.add(axis, row, MetricsRow::Value{step, step, step});
    }
    for (const auto& [name, value] : row.metrics) {
      if (all.metrics.size() < kMostMetrics || all.metrics.contains(name)) {
        all.metrics[name].add(axis, row, value);
      } else {
        all.has_more_names = true;
      }
    }
  });
  return all;
}

}  // namespace ddp::launcher
