#include "launcher/page/page.hpp"

#include "launcher/page/sections.hpp"

namespace ddp::launcher {
namespace {

Markup omissions(const PastRun& run, const PastTimeline& timeline, const MetricSeries& series) {
  auto sentences = run.warnings;
  const auto skipped = [&](std::size_t lines, std::string_view file) {
    if (lines > 0)
      sentences.push_back(
          fmt::format("Skipped {} of {}.", count_of(static_cast<long long>(lines), "damaged line"), file));
  };
  skipped(run.damaged_events, "events.jsonl");
  skipped(series.damaged_rows, "metrics.jsonl");
  if (series.has_more_names)
    sentences.push_back(fmt::format("Only the first {} metrics' names are read.", kMostMetrics));
  if (timeline.ranks.empty() && timeline.trouble.empty())
    sentences.emplace_back("The folder has no step times for the ranks.");
  return sentences.empty() ? Markup() : html(R"(<p id="omissions" class="dim">{}</p>)", join(sentences, " "));
}

}  // namespace

std::string run_page(const RunFiles& files) {
  auto run = read_run(files);
  const auto timeline = read_timeline(files, TimelinePart::with_ranks);
  const TimeAxis axis(run.start, run.end);
  const auto series = read_metric_series(files, axis);
  // The end of the file may lack a metric that is seldom reported.
  for (const auto& [name, each] : series.metrics) run.metrics.emplace(name, each.last);

  auto body = heading_section(run);
  body += ledger_section(run);
  body += findings_section(run, axis);
  body += html(R"(<section id="timeline"><h2>Timeline</h2>{}{}{}{}{}</section>)", attempt_rows(run, axis),
               step_row(series, axis), step_time_row(timeline, axis), axis.labels(), omissions(run, timeline, series));
  body += ranks_section(timeline, axis);
  body += metrics_section(series, axis);
  body += incidents_section(run, axis);
  return html(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}: {}</title>
<style>{}</style></head>
<body>{}
<footer class="dim">Written by ddplaunch from {}</footer></body></html>
)",
              run.job, to_string(run.result), Markup{std::string(kPageStyle)}, body, run.folder)
      .source;
}

}  // namespace ddp::launcher
