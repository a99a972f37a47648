#include "launcher/history/history.hpp"

#include "base/text.hpp"
#include "launcher/events/json_files.hpp"
#include "launcher/history/figures.hpp"
#include "launcher/history/stored_json.hpp"
#include "launcher/output/text_table.hpp"

namespace ddp::launcher {
namespace {

using nlohmann::json;

constexpr std::size_t kMostMetricsInText = 24;

/// Writes the events that a person would read, each with what its text on the console leaves out.
class EventPrinter {
 public:
  EventPrinter(const PastRun& run, const TextSink& say) : run_(run), say_(say) {}

  void take(const json& event) {
    const auto& name = field(event, "event").get_ref<const std::string&>();
    has_seen_end = name == "job_ended";
    // Every start and exit would bury the rest; a restart names the one that mattered.
    if (name.starts_with("worker_") || !field(event, "text").is_string()) return;
    auto lines = split(field(event, "text").get_ref<const std::string&>(), '\n');
    if (name == "job_started" && !run_.command.empty())
      lines.push_back("  Command: " + join(split(typed_command(run_.command), '\n'), "\n              "));
    if (name == "restarting" && !lines.empty()) insert_error(field(field(event, "cause"), "error"), lines);
    // The whole ledger follows.
    if (has_seen_end && !run_.ledger.empty())
      std::erase_if(lines, [](const std::string& line) { return line.starts_with("  Time: "); });

    const double time = *as_seconds(field(event, "time"));
    const auto date = local_time(time, "%F");
    if (date != day_) say_(date + '\n');
    day_ = date;
    say_(fmt::format("{}  {}\n", local_time(time, "%T"), join(lines, "\n          ")));
  }

  bool has_seen_end = false;

 private:
  void insert_error(const json& error, std::vector<std::string>& lines) {
    const auto text = error.is_string() ? error.get<std::string>() : "";
    if (text.empty()) return;
    // A crash loop would repeat one traceback for pages.
    const bool repeats = text == last_error_ && contains(text, "\n");
    lines.front() += repeats ? "\n            The same error again."
                             : "\n              " + join(split(text, '\n'), "\n              ");
    last_error_ = text;
  }

  const PastRun& run_;
  const TextSink& say_;
  std::string day_;
  std::string last_error_;
};

std::string progress_text(const PastRun& run) {
  std::string text = run.step ? fmt::format("Last step: {}\n", *run.step) : "";
  std::vector<std::string> values;
  for (const auto& name : names_to_show(run.metrics))
    values.push_back(fmt::format("{} {}", clip(name, std::string::npos), metric_text(run.metrics.at(name))));
  if (!values.empty()) text += fmt::format("Metrics: {}\n", list_some(values, kMostMetricsInText));
  return text;
}

std::string ledger_table(const PastRun& run) {
  const double total = ledger_total(run.ledger);
  if (total <= 0) return {};
  auto text = fmt::format("Time{}: {}\n", run.has_ended() ? "" : " so far", span_text(total));
  std::size_t widest = 0;
  for (const auto& [key, seconds] : run.ledger) widest = std::max(widest, key.size());
  for (const auto& [key, seconds] : run.ledger) {
    if (seconds <= 0) continue;
    text += fmt::format("  {:<{}} {:>8} {:>4}\n", ledger_label(key), widest, span_text(seconds),
                        share_text(seconds / total));
  }
  return text;
}

void write_stacks(const RunFiles& files, const TextSink& say) {
  for_each_event(files, [&](const json& event) {
    const auto attempt = as_integer(field(event, "attempt"));
    if (field(event, "event") != "attempt_started" || !attempt) return;
    const auto file = fmt::format("attempt_{}/stacks.txt", *attempt);
    auto heading = fmt::format("\n{}:\n", file);
    files.read(file, kWholeFile, [&](std::string_view piece) {
      say(fmt::format("{}{}", heading, piece));
      heading.clear();
    });
  });
}

json summary_json(const PastRun& run) {
  json ledger;
  for (const auto& [key, seconds] : run.ledger) ledger[key] = seconds;
  return {{"job", run.job},
          {"command", run.command},
          {"started", run.start},
          {"duration", run.duration},
          {"result", run.result == RunResult::unknown ? json() : json(to_string(run.result))},
          {"error", run.error.empty() ? json() : json(run.error)},
          {"restarts", run.restarts},
          {"step", run.step},
          {"metrics", run.metrics},
          {"ledger", ledger}};
}

}  // namespace

void write_history_text(const RunFiles& files, bool with_stacks, const TextSink& sink) {
  const auto run = read_run(files);
  const TextSink say = [&](std::string_view text) { sink(printable(std::string(text))); };
  say(files.folder + '\n');
  EventPrinter printer(run, say);
  const auto damaged = for_each_event(files, [&](const json& event) { printer.take(event); });
  if (damaged > 0) say(fmt::format("Skipped {}.\n", count_of(static_cast<long long>(damaged), "damaged line")));
  if (run.result == RunResult::running) {
    say("The job still runs.\n");
  } else if (!run.has_ended()) {
    say("No end is recorded: the job still runs, or its launcher was killed.\n");
  } else if (!printer.has_seen_end) {
    say(fmt::format("No end is recorded in events.jsonl, but report.json says: {}\n", run.report));
  }
  for (const auto& warning : run.warnings) say(warning + '\n');
  if (const auto totals = progress_text(run) + ledger_table(run); !totals.empty()) say('\n' + totals);
  if (with_stacks) write_stacks(files, say);
}

void write_history_json(const RunFiles& files, const TextSink& sink) {
  const auto summary = summary_json(read_run(files));
  sink(R"({"events":[)");
  std::string_view separator;
  for_each_event(files, [&](const json& event) {
    sink(fmt::format("{}{}", separator, json_text(event)));
    separator = ",";
  });
  sink(fmt::format(R"(],"folder":{},"report":{},"summary":{},"version":{}}})", json_text(files.folder),
                   json_text(read_report(files)), json_text(summary), kEventLogVersion) +
       '\n');
}

}  // namespace ddp::launcher
