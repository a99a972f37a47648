// Attempts, failures, hangs and findings along the time axis.

#include "launcher/history/figures.hpp"
#include "launcher/page/sections.hpp"

namespace ddp::launcher {
namespace {

constexpr double kNarrowestLabelledBar = 9;  // In percent.

Markup time_bar(std::string_view kind, double from, double to, const TimeAxis& axis, std::string_view title) {
  return html(R"(<rect class="{}" x="{:.2f}%" width="{:.2f}%" y="10" height="22" rx="3"><title>{}</title></rect>)",
              kind, axis.percent(from), axis.percent(to) - axis.percent(from), title);
}

Markup time_mark(std::string_view kind, double time, const TimeAxis& axis, std::string_view title) {
  return html(R"(<g class="{0}"><title>{2}</title><line x1="{1:.2f}%" x2="{1:.2f}%" y1="5" y2="32"/>)"
              R"(<circle cx="{1:.2f}%" cy="5" r="4.5"/></g>)",
              kind, axis.percent(time), fmt::format("{}: {}", axis.moment(time), title));
}

Markup legend_entry(std::string_view kind, std::size_t count, std::string_view noun) {
  if (count == 0) return {};
  return html(R"(<span><i class="{}"></i>{}</span> )", kind, count_of(static_cast<long long>(count), noun));
}

}  // namespace

Markup attempt_rows(const PastRun& run, const TimeAxis& axis) {
  Markup bars;
  Markup labels;
  Markup failures;
  std::size_t failure_count = 0;
  const auto& attempts = run.attempts.items;
  for (const auto& attempt : attempts) {
    const double end = attempt.end.value_or(run.end);
    bars += time_bar("attempt", attempt.start, end, axis,
                     fmt::format("attempt {}: {} for {}\n{}", attempt.number, count_of(attempt.world_size, "rank"),
                                 span_text(end - attempt.start), attempt.outcome));
    if (axis.percent(end) - axis.percent(attempt.start) >= kNarrowestLabelledBar)
      labels +=
          html(R"(<text x="{:.2f}%" dx="8" y="25">attempt {}</text>)", axis.percent(attempt.start), attempt.number);
    if (!attempt.failed) continue;
    failures += time_mark("failure", end, axis, attempt.outcome);
    ++failure_count;
  }
  if (const auto gap = decltype(run.attempts)::kGap; run.attempts.left_out > 0) {
    bars += time_bar("other", attempts[gap - 1].end.value_or(run.end), attempts[gap].start, axis,
                     fmt::format("{} more attempts", run.attempts.left_out));
  }
  for (const auto& past : run.findings.items) bars += time_mark("noted", past.time, axis, past.finding.cause);
  for (const auto& hang : run.hangs.items) {
    bars += time_bar("hang", hang.began, hang.over.value_or(run.end), axis, hang.headline);
    bars += time_mark("hang", hang.reported, axis, hang.headline);
  }

  auto legend = legend_entry("failure", failure_count, "failure");
  if (run.attempts.left_out > 0) legend += legend_entry("other", run.attempts.left_out, "more attempt");
  legend += legend_entry("hang", run.hangs.items.size() + run.hangs.left_out, "hang");
  legend += legend_entry("noted", run.findings.items.size() + run.findings.left_out, "finding");
  return chart_row("attempts", html("<b>attempts</b>"),
                   html("<svg>{}{}{}{}</svg>", axis.grid(), bars, failures, labels), legend);
}

}  // namespace ddp::launcher
