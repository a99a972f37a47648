#include "launcher/page/time_axis.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "launcher/history/figures.hpp"

namespace ddp::launcher {
namespace {

constexpr double kMostTimeTicks = 8;
constexpr double kShortRun = 300;
constexpr double kDay = 86400;

double clock_interval(double least) {
  constexpr auto kMinutes = std::to_array<double>({1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720});
  const auto* found = std::ranges::lower_bound(kMinutes, least / 60);
  return found == kMinutes.end() ? kDay * round_interval(least / kDay) : *found * 60;
}

double utc_offset(double time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  ::localtime_r(&seconds, &parts);
  return static_cast<double>(parts.tm_gmtoff);
}

}  // namespace

TimeAxis::TimeAxis(double start, double end) : start_(start), span_(std::max(end - start, 0.001)) {
  const bool is_short = span_ < kShortRun;
  const double interval = is_short ? round_interval(span_ / kMostTimeTicks) : clock_interval(span_ / kMostTimeTicks);
  const double first = is_short ? 0 : interval - std::fmod(start + utc_offset(start), interval);
  for (int index = 0; first + index * interval <= span_; ++index) {
    const double elapsed = first + index * interval;
    const char* format = interval >= kDay ? "%b %d" : span_ > kDay ? "%a %H:%M" : "%H:%M";
    ticks_.emplace_back(100 * elapsed / span_,
                        is_short ? fmt::format("{:.4g} s", elapsed) : local_time(std::round(start + elapsed), format));
  }
}

double TimeAxis::percent(double time) const { return std::clamp(100 * (time - start_) / span_, 0.0, 100.0); }

std::string TimeAxis::moment(double time) const {
  if (span_ < kShortRun) return fmt::format("{:.1f} s", std::max(time - start_, 0.0));
  return local_time(time, span_ > kDay ? "%b %d %T" : "%T");
}

Markup TimeAxis::grid() const {
  Markup lines;
  for (const auto& [place, label] : ticks_)
    lines += html(R"(<line class="grid" x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/>)", place);
  return lines;
}

Markup TimeAxis::labels() const {
  Markup texts;
  for (const auto& [place, label] : ticks_) texts += html(R"(<text x="{:.2f}%" y="14">{}</text>)", place, label);
  return chart_row("axis", {}, html("<svg>{}</svg>", texts), {});
}

Markup chart_row(std::string_view kind, const Markup& name, const Markup& plot, const Markup& figures) {
  return html(R"(<div class="row {}"><div class="name">{}</div>{}<div class="side">{}</div></div>)"
              "\n",
              kind, name, plot, figures);
}

double round_interval(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace ddp::launcher
