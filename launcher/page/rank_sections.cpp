// Step time, waiting and loading, for the job and for each rank.

#include <algorithm>
#include <array>
#include <cmath>

#include "launcher/history/figures.hpp"
#include "launcher/page/line_chart.hpp"
#include "launcher/page/rank_rows.hpp"
#include "launcher/page/sections.hpp"

namespace ddp::launcher {
namespace {

constexpr int kShades = 16;
constexpr double kPalestShade = 0.07;  // So that zero differs from no step at all.
constexpr double kShortestPeriod = 1e-4;

struct HeatMap {
  std::string_view id;
  std::string_view title;
  std::string_view caption;
  RankMeasure measure;
  ShowValue show;
};

constexpr auto kHeatMaps = std::to_array<HeatMap>({
    {"wait", "Waiting",
     "The share of a step spent waiting for other ranks. A pale row among dark ones is the slow rank.",
     &RankHistory::waiting, share_text},
    {"pace", "Step time", "Ranks that synchronise have the same step time, however slow one of them is.",
     &RankHistory::step_time, span_text},
    {"load", "Loading", "The share of a step spent in the DataLoader.", &RankHistory::loading, share_text},
});

bool has_columns(const PastTimeline& timeline) { return timeline.period >= kShortestPeriod && !timeline.ranks.empty(); }

/// The value that gets the darkest shade. A few long steps must not make all others pale, nor noise look like much.
double darkest_value(const std::vector<RankRow>& rows, RankMeasure measure) {
  ColumnValues values;
  for (const auto& row : rows)
    std::ranges::copy_if(row.mean.*measure, std::back_inserter(values), [](float value) { return value > 0; });
  if (values.empty()) return 1;
  std::ranges::sort(values);
  const double high = values[values.size() * 95 / 100];
  if (measure == &RankHistory::step_time) return std::max(2.0 * values[values.size() / 2], high);
  return std::max(std::ceil(high * 4) / 4, 0.5);
}

/// One path for each shade, in which neighbours are one rectangle.
Markup heat_strip(const ColumnValues& values, double darkest, const PastTimeline& timeline, const TimeAxis& axis) {
  const auto shade_at = [&](std::size_t column) {
    return std::isnan(values[column]) ? -1 : std::lround(std::min(values[column] / darkest, 1.0) * kShades);
  };
  std::map<long, std::string> paths;
  for (std::size_t first = 0, last = 1; first < values.size(); ++last) {
    if (last < values.size() && shade_at(last) == shade_at(first)) continue;
    if (shade_at(first) >= 0) paths[shade_at(first)] += fmt::format("M{0} 0H{1}V1H{0}", first, last);
    first = last;
  }
  Markup cells;
  for (const auto& [shade, path] : paths)
    cells += html(R"(<path opacity="{:.2f}" d="{}"/>)",
                  std::lerp(kPalestShade, 1, static_cast<double>(shade) / kShades), path);
  return html(R"(<svg viewBox="{:.6g} 0 {:.6g} 1" preserveAspectRatio="none">{}</svg>)",
              (axis.start() - timeline.started) / timeline.period, axis.span() / timeline.period, cells);
}

Markup heat_rows(const HeatMap& map, const std::vector<RankRow>& rows, const PastTimeline& timeline,
                 const TimeAxis& axis) {
  const double darkest = darkest_value(rows, map.measure);
  Markup all;
  bool has_values = false;
  for (const auto& row : rows) {
    const auto mean = overall(row.mean, map.measure, timeline.period);
    has_values = has_values || mean;
    const auto figure = mean ? html(R"(<b>{}</b><span><i style="width:{:.0f}%"></i></span>)", map.show(*mean),
                                    100 * std::min(*mean / darkest, 1.0))
                             : Markup();
    all +=
        chart_row(row.stands_out ? "heat odd" : "heat", html(R"({} <span class="dim">{}</span>)", row.name, row.hosts),
                  heat_strip(row.mean.*map.measure, darkest, timeline, axis), figure);
  }
  if (!has_values) return {};
  return html(
      R"(<div class="map {}"><p class="caption"><span>{}</span><span class="scale">0 <i></i> {}</span></p>{}</div>)",
      map.id, map.caption, map.show(darkest), all);
}

Markup every_rank_table(const PastTimeline& timeline) {
  Markup heading;
  for (const auto& map : kHeatMaps) heading += html("<th>{}", map.title);
  Markup rows;
  for (const auto& rank : timeline.ranks) {
    rows += html("\n<tr><td>{}<td>{}", rank.rank, rank.host);
    for (const auto& map : kHeatMaps) {
      const auto mean = overall(rank, map.measure, timeline.period);
      rows += html("<td>{}", mean ? map.show(*mean) : "");
    }
  }
  return html(R"(<p class="dim">Ranks in bold differ most from the median. The other rows are means over the rest.</p>)"
              "<details><summary>All {} ranks</summary><table><tr><th>Rank<th>Node{}{}</table></details>",
              timeline.ranks.size(), heading, rows);
}

}  // namespace

Markup step_time_row(const PastTimeline& timeline, const TimeAxis& axis) {
  if (!has_columns(timeline)) return {};
  const auto sorted = sorted_columns(timeline.ranks, &RankHistory::step_time);
  Series series;
  ColumnValues medians;
  MetricsRow row;
  double pause = 0;
  for (std::size_t column = 0; column < sorted.size(); ++column) {
    const auto& values = sorted[column];
    pause += timeline.period;
    if (values.empty()) continue;
    medians.push_back(values[values.size() / 2]);
    // The line breaks where the steps do not account for the time, as in a restart.
    if (pause > 2 * std::max<double>(timeline.period, medians.back())) ++row.attempt;
    pause = 0;
    row.time = timeline.started + (static_cast<double>(column) + 0.5) * timeline.period;
    series.add(axis, row, MetricsRow::Value{medians.back(), values.front(), values.back()});
  }
  if (medians.empty()) return {};
  std::ranges::sort(medians);
  const double median = medians[medians.size() / 2];
  return chart_row("low", html("<b>step time</b>"), line_chart(series, axis, span_text, ValueScale::from_zero),
                   html(R"(<p>median <b>{}</b></p><p class="dim">{} to {}</p>)", span_text(median),
                        span_text(series.whole.value.min), span_text(series.whole.value.max)));
}

Markup ranks_section(const PastTimeline& timeline, const TimeAxis& axis) {
  if (!has_columns(timeline)) return {};
  const auto rows = rank_rows(timeline.ranks);
  Markup tabs;
  Markup maps;
  for (const auto& map : kHeatMaps) {
    const auto drawn = heat_rows(map, rows, timeline, axis);
    if (drawn.empty()) continue;
    tabs += html(R"(<input type="radio" name="map" id="{0}"{1}><label for="{0}">{2}</label>)", map.id,
                 maps.empty() ? " checked" : "", map.title);
    maps += drawn;
  }
  if (maps.empty()) return {};
  return html(R"(<section id="ranks"><h2>Ranks</h2>{}{}{}{}</section>)", tabs, maps, axis.labels(),
              rows.size() < timeline.ranks.size() ? every_rank_table(timeline) : Markup());
}

}  // namespace ddp::launcher
