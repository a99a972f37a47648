// The sections that are not drawn along the time axis.

#include <algorithm>

#include "launcher/history/figures.hpp"
#include "launcher/pace/ledger.hpp"
#include "launcher/page/sections.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMetricTiles = 2;
constexpr std::size_t kOpenFindings = 3;

Markup tile(std::string_view label, std::string_view value) {
  return html("<div><dt>{}</dt><dd>{}</dd></div>", label, value);
}

Markup tiles(const PastRun& run) {
  auto all = tile(run.has_ended() ? "Took" : "So far", span_text(run.duration));
  if (const auto share = run.training_share()) all += tile("Training", share_text(*share));
  all += tile("Restarts", std::to_string(run.restarts));
  if (run.step) all += tile("Last step", std::to_string(*run.step));
  auto names = names_to_show(run.metrics);
  names.resize(std::min(names.size(), kMetricTiles));
  for (const auto& name : names) all += tile(name, metric_text(run.metrics.at(name)));
  return html(R"(<dl class="tiles">{}</dl>)", all);
}

std::string when_and_where(const PastRun& run) {
  const auto started = local_time(run.start, "%F %T %Z");
  if (run.attempts.items.empty()) return fmt::format("{}, on {}", started, run.host);
  const PastAttempt& last = run.attempts.items.back();
  return fmt::format("{}, {} on {}", started, count_of(last.world_size, "rank"),
                     last.nodes > 1 ? count_of(last.nodes, "node") : run.host);
}

Markup verdict_box(const PastRun& run) {
  const auto until = local_time(run.end, "%F %T");
  if (run.result == RunResult::running)
    return html(R"(<p class="box">The job still ran when this page was written, at {}.</p>)", until);
  if (run.result == RunResult::unknown) {
    return html(R"(<p class="box">No end is recorded: the job still runs, or its launcher was killed. )"
                "The last sign of life was at {}.</p>",
                until);
  }
  if (run.error.empty()) return {};
  return html(R"(<p class="box {}"><a href="#end">Full report</a>{}</p>)",
              run.result == RunResult::stopped ? "" : "bad", run.error);
}

/// Keys of later releases take turns at the spare colours.
std::string ledger_colour(const std::string& key, std::size_t index) {
  return std::ranges::count(Ledger::kNames, key) > 0 ? key : fmt::format("spare{}", index % 3);
}

Markup finding_item(const PastFinding& past, const TimeAxis& axis, bool is_open) {
  const auto& finding = past.finding;
  return html(R"(<details class="finding"{}><summary><code>{}</code> {}{}. <span class="dim">At {}{}</span></summary>)"
              "<p><b>Evidence</b> {}.</p><p><b>Try</b> {}.</p></details>\n",
              is_open ? " open" : "", finding.rule, finding.likely ? "Likely: " : "", finding.cause,
              axis.moment(past.time), past.count > 1 ? fmt::format(", and {} more", past.count - 1) : "",
              finding.evidence, finding.remedy);
}

template <class List>
Markup gap_before(std::size_t index, const List& list) {
  if (index != List::kGap || list.left_out == 0) return {};
  return html(R"(<p class="dim">{} more are only in events.jsonl.</p>)", list.left_out);
}

Markup incident_item(const Incident& incident, const TimeAxis& axis) {
  const char* kind = incident.kind == Incident::Kind::failure ? "bad"
                     : incident.kind == Incident::Kind::hang  ? "hung"
                                                              : "";
  return html(R"(<div class="incident {}"><time>{}</time><div><pre>{}</pre>{}</div></div>)"
              "\n",
              kind, axis.moment(incident.time), incident.text,
              incident.error.empty() ? Markup() : html(R"(<pre class="error">{}</pre>)", incident.error));
}

}  // namespace

Markup heading_section(const PastRun& run) {
  const auto status = run.exit_status.value_or(0) != 0 ? fmt::format(", status {}", *run.exit_status) : "";
  return html(R"(<header><h1><bdi>{}</bdi> <span class="result {}">{}{}</span></h1><p class="dim">{}</p>)"
              R"(<pre class="command">{}</pre></header>{}{})"
              "\n",
              run.job, to_string(run.result), to_string(run.result), status, when_and_where(run),
              typed_command(run.command), verdict_box(run), tiles(run));
}

Markup ledger_section(const PastRun& run) {
  const double total = ledger_total(run.ledger);
  if (total <= 0) return {};
  Markup bar;
  Markup legend;
  for (std::size_t index = 0; index < run.ledger.size(); ++index) {
    const auto& [key, seconds] = run.ledger[index];
    if (seconds <= 0) continue;
    const auto colour = ledger_colour(key, index);
    bar += html(R"(<i class="{}" style="width:{:.2f}%" title="{}"></i>)", colour, 100 * (seconds / total),
                ledger_label(key));
    legend += html(R"(<li><i class="{}"></i>{} <b>{}</b> <span class="dim">{}</span></li>)", colour, ledger_label(key),
                   span_text(seconds), share_text(seconds / total));
  }
  return html(
      R"(<section id="ledger"><h2>Where the time went</h2><div class="ledger">{}</div><ul class="legend">{}</ul></section>)"
      "\n",
      bar, legend);
}

Markup findings_section(const PastRun& run, const TimeAxis& axis) {
  const auto& findings = run.findings.items;
  if (findings.empty()) return {};
  Markup items;
  for (std::size_t index = 0; index < findings.size(); ++index) {
    items += gap_before(index, run.findings);
    items += finding_item(findings[index], axis, findings.size() <= kOpenFindings);
  }
  return html(R"(<section id="findings"><h2>Findings</h2>{}</section>)", items);
}

Markup incidents_section(const PastRun& run, const TimeAxis& axis) {
  Markup items;
  for (std::size_t index = 0; index < run.incidents.items.size(); ++index) {
    items += gap_before(index, run.incidents);
    items += incident_item(run.incidents.items[index], axis);
  }
  if (run.has_ended()) {
    const bool failed = run.result == RunResult::failed || run.result == RunResult::abandoned;
    items += html(R"(<div id="end">{}</div>)",
                  incident_item({run.end, failed ? Incident::Kind::failure : Incident::Kind::note, run.report}, axis));
  }
  return items.empty() ? items : html(R"(<section id="events"><h2>Events</h2>{}</section>)", items);
}

}  // namespace ddp::launcher
