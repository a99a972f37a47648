// What the workers have reported.

#include <algorithm>

#include "launcher/history/figures.hpp"
#include "launcher/page/line_chart.hpp"
#include "launcher/page/sections.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostCharts = 48;

std::string show_metric(double value) { return metric_text(value); }

std::string range_text(const Series& series) {
  const auto& range = series.whole.value;
  return range.min < range.max ? fmt::format("{} to {}", metric_text(range.min), metric_text(range.max)) : "";
}

std::string not_finite_text(const Series& series) {
  if (series.whole.not_finite == 0) return {};
  const auto& step = series.first_not_finite_step;
  return fmt::format("{} not finite{}", series.whole.not_finite, step ? fmt::format(", first at step {}", *step) : "");
}

Markup metric_row(const std::string& name, const Series& series, const TimeAxis& axis) {
  return chart_row("metric", html("<b>{}</b>", name), line_chart(series, axis, show_metric, ValueScale::fitted),
                   html(R"(<p>last <b>{}</b></p><p class="dim">{}</p><p class="alarm">{}</p>)",
                        metric_text(series.last), range_text(series), not_finite_text(series)));
}

}  // namespace

Markup step_row(const MetricSeries& series, const TimeAxis& axis) {
  const auto& last = series.steps.whole.last_step;
  if (!last) return {};
  return chart_row("low", html("<b>step</b>"), line_chart(series.steps, axis, show_metric, ValueScale::whole_numbers),
                   html("<p>last <b>{}</b></p>", *last));
}

Markup metrics_section(const MetricSeries& series, const TimeAxis& axis) {
  if (series.metrics.empty()) return {};
  std::vector<std::string> names;
  names.reserve(series.metrics.size());
  for (const auto& [name, each] : series.metrics) names.push_back(name);
  std::ranges::stable_sort(names, is_shown_before);
  // One that went wrong gets a chart, whatever its name.
  if (names.size() > kMostCharts) {
    std::ranges::stable_partition(
        names, [&](const std::string& name) { return name == "loss" || series.metrics.at(name).whole.not_finite > 0; });
  }
  Markup charts;
  Markup rest;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const Series& each = series.metrics.at(names[index]);
    if (index < kMostCharts) {
      charts += metric_row(names[index], each, axis);
    } else {
      rest += html("<tr><td>{}<td>{}<td>{}<td>{}\n", names[index], metric_text(each.last), range_text(each),
                   not_finite_text(each));
    }
  }
  if (!rest.empty()) {
    rest = html("<details><summary>{} more</summary><table><tr><th>Metric<th>Last<th>Range<th>{}</table></details>",
                names.size() - kMostCharts, rest);
  }
  return html(R"(<section id="metrics"><h2>Metrics <small>The line is the mean, and the band holds every rank's every )"
              "report.</small></h2>{}{}{}</section>\n",
              charts, axis.labels(), rest);
}

}  // namespace ddp::launcher
