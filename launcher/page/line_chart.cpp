#include "launcher/page/line_chart.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace ddp::launcher {
namespace {

using Points = std::vector<const Series::Column*>;

constexpr std::size_t kMostDots = 40;
constexpr std::size_t kColumnsInTooltip = 10;
constexpr double kLogarithmicFrom = 30;  // Of the highest value to the median.
constexpr double kHugeValue = 1e300;     // Differences of such values are still finite.

bool is_flattened(const Series& series) {
  const auto& range = series.whole.value;
  std::vector<double> means;
  for (const auto& column : series.columns) {
    if (column.weight > 0) means.push_back(column.value.mean);
  }
  std::ranges::sort(means);
  return range.min > 0 && means[means.size() / 2] < range.max / kLogarithmicFrom;
}

class ValueAxis {
 public:
  ValueAxis(const Series& series, ValueScale scale)
      : is_logarithmic_(scale != ValueScale::whole_numbers && is_flattened(series)),
        least_interval_(is_logarithmic_ || scale == ValueScale::whole_numbers ? 1 : 0),
        low_(scaled(series.whole.value.min)),
        high_(scaled(series.whole.value.max)) {
    const bool from_zero = scale == ValueScale::from_zero && !is_logarithmic_;
    if (from_zero) low_ = 0;
    const bool is_flat = high_ - low_ <= std::max(std::abs(high_) * 1e-9, 1 / kHugeValue);
    const double margin = is_flat ? std::max(std::abs(high_) / 2, 1e-3) : (high_ - low_) * 0.07;
    low_ -= from_zero ? 0 : margin;
    high_ += margin;
  }

  /// From 0 at the top to 100.
  double percent(double value) const { return place(scaled(value)); }

  Markup grid(ShowValue show) const {
    const double interval = std::max(round_interval((high_ - low_) / 4.5), least_interval_);
    const auto first = std::llround(std::ceil(low_ / interval));
    const auto last = std::llround(std::floor(high_ / interval));
    Markup lines;
    for (auto index = first; index <= last; ++index) {
      const double tick = static_cast<double>(index) * interval;
      lines += html(R"(<line class="grid" x2="100%" y1="{0:.1f}%" y2="{0:.1f}%"/><text x="-6" y="{0:.1f}%">{1}</text>)",
                    place(tick), show(is_logarithmic_ ? std::pow(10, std::clamp(tick, -307.0, 308.0)) : tick));
    }
    if (is_logarithmic_) lines += html(R"(<text x="99.5%" y="9">log scale</text>)");
    return lines;
  }

 private:
  double scaled(double value) const {
    return is_logarithmic_ ? std::log10(value) : std::clamp(value, -kHugeValue, kHugeValue);
  }
  double place(double scaled_value) const { return 100 * (high_ - scaled_value) / (high_ - low_); }

  bool is_logarithmic_;
  double least_interval_;
  double low_;
  double high_;
};

/// No line leads across a restart.
std::vector<Points> stretches_of(const Series& series) {
  std::vector<Points> stretches;
  for (const auto& column : series.columns) {
    if (column.weight == 0) continue;
    if (stretches.empty() || stretches.back().back()->attempt != column.attempt) stretches.emplace_back();
    stretches.back().push_back(&column);
  }
  return stretches;
}

Markup curves(const Series& series, const TimeAxis& axis, const ValueAxis& values) {
  const auto stretches = stretches_of(series);
  const auto count = static_cast<std::size_t>(
      std::ranges::count_if(series.columns, [](const Series::Column& column) { return column.weight > 0; }));
  const auto corner = [&](const Series::Column* point, double value) {
    return fmt::format("{:.2f} {:.1f} ", axis.percent(point->time), values.percent(value));
  };
  std::string band;
  std::string line;
  Markup dots;
  for (const auto& points : stretches) {
    band += 'M';
    for (const auto* point : points) band += corner(point, point->value.max);
    for (const auto* point : std::views::reverse(points)) band += corner(point, point->value.min);
    band += 'Z';
    line += 'M';
    for (const auto* point : points) {
      line += corner(point, point->value.mean);
      if (count > kMostDots && points.size() > 1) continue;
      dots += html(R"(<circle cx="{:.2f}%" cy="{:.1f}%" r="2.5"/>)", axis.percent(point->time),
                   values.percent(point->value.mean));
    }
  }
  return html(R"(<svg viewBox="0 0 100 100" preserveAspectRatio="none"><path class="band" d="{}"/>)"
              R"(<path class="curve" d="{}"/></svg>{})",
              band, line, dots);
}

double column_percent(const Series& series, std::size_t index) {
  return 100 * static_cast<double>(index) / static_cast<double>(series.columns.size());
}

Markup not_finite_marks(const Series& series) {
  std::string path;
  for (std::size_t index = 0; index < series.columns.size(); ++index) {
    if (series.columns[index].not_finite > 0) path += fmt::format("M{} 0h1v1h-1z", index);
  }
  if (path.empty()) return {};
  return html(R"(<svg viewBox="0 0 {} 1" preserveAspectRatio="none"><path class="nan" d="{}"/></svg>)",
              series.columns.size(), path);
}

std::string tooltip(const Series::Column& column, ShowValue show) {
  std::vector<std::string> lines;
  if (column.first_step) {
    lines.push_back(column.first_step == column.last_step
                        ? fmt::format("step {}", *column.first_step)
                        : fmt::format("steps {} to {}", *column.first_step, *column.last_step));
  }
  if (column.weight > 0) lines.push_back(show(column.value.mean));
  if (column.value.min < column.value.max)
    lines.back() += fmt::format(", from {} to {}", show(column.value.min), show(column.value.max));
  if (column.not_finite > 0) lines.push_back(fmt::format("{} not finite", column.not_finite));
  return join(lines, "\n");
}

Markup tooltips(const Series& series, ShowValue show) {
  Markup zones;
  for (std::size_t first = 0; first < series.columns.size(); first += kColumnsInTooltip) {
    Series::Column zone;
    for (std::size_t index = first; index < std::min(first + kColumnsInTooltip, series.columns.size()); ++index)
      merge_columns(zone, series.columns[index]);
    if (zone.weight == 0 && zone.not_finite == 0) continue;
    zones += html(R"(<rect class="zone" x="{:.1f}%" width="{:.1f}%" height="100%"><title>{}</title></rect>)",
                  column_percent(series, first), column_percent(series, kColumnsInTooltip), tooltip(zone, show));
  }
  return zones;
}

}  // namespace

Markup line_chart(const Series& series, const TimeAxis& axis, ShowValue show, ValueScale scale) {
  auto content = axis.grid();
  content += not_finite_marks(series);
  if (series.whole.weight > 0) {
    const ValueAxis values(series, scale);
    content += values.grid(show);
    content += curves(series, axis, values);
  }
  return html(R"(<svg class="chart">{}{}</svg>)", content, tooltips(series, show));
}

}  // namespace ddp::launcher
