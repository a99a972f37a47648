#include "launcher/history/run_events.hpp"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "launcher/history/stored_json.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

using nlohmann::json;

constexpr std::size_t kLongestLine = 300;
constexpr std::size_t kLongestSentence = 1000;
constexpr std::size_t kLongestPassage = 4096;
constexpr std::size_t kLongestReport = 32768;
constexpr std::size_t kLongestCommand = 16384;

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

/// "ValueError: x" or "torch.OutOfMemoryError: x".
bool names_exception(std::string_view line) {
  const auto name = line.substr(0, line.find(':'));
  return !contains(name, " ") && (name.ends_with("Error") || name.ends_with("Exception"));
}

/// An exception's message may go on for lines, and advice may follow it.
std::string telling_line(const std::string& error) {
  std::string_view last;
  const auto lines = split(error, '\n');
  for (std::string_view line : std::views::reverse(lines)) {
    if (line.starts_with("[rank") && contains(line, "]: ")) line.remove_prefix(line.find("]: ") + 3);
    if (names_exception(line)) return std::string(line);
    if (last.empty()) last = trim(line);
  }
  return std::string(last);
}

std::string failure_line(const json& cause) {
  const auto rank = fmt::format("rank {}", as_integer(field(cause, "rank")).value_or(0));
  const auto charge = as_text(field(cause, "charge"), kLongestLine);
  if (!charge.empty()) return fmt::format("{} {}", rank, first_line(charge));
  const auto signal = as_text(field(cause, "signal"), kLongestLine);
  const auto said = shortened(telling_line(as_text(field(cause, "error"), kLongestReport)), kLongestLine);
  // The last words of a rank that was killed are seldom the reason.
  if (names_exception(said) || (signal.empty() && !said.empty())) return fmt::format("{}: {}", rank, said);
  const json& findings = field(cause, "findings");
  if (findings.is_array() && !findings.empty())
    return fmt::format("{}: {}", rank, first_line(as_text(field(findings.front(), "cause"), kLongestLine)));
  if (!signal.empty()) return fmt::format("{} was killed by {}", rank, first_line(signal));
  return fmt::format("{} exited with status {}", rank, as_integer(field(cause, "exit_code")).value_or(0));
}

RunResult result_named(std::string_view name) {
  if (name == "succeeded") return RunResult::succeeded;
  if (name == "worker_failed") return RunResult::failed;
  if (name == "stopped") return RunResult::stopped;
  return name == "abandoned" ? RunResult::abandoned : RunResult::ended;
}

class RunBuilder {
 public:
  void take(const json& event) {
    const auto name = as_text(field(event, "event"), kLongestLine);
    now_ = as_seconds(field(event, "time")).value_or(now_);
    if (is_empty) run.start = now_;
    is_empty = false;
    // The machine's clock may have been set back.
    now_ = std::max(now_, run.end);
    run.end = now_;
    if (name == "job_started") job_started(event);
    if (name == "attempt_started") attempt_started(event);
    if (name == "restarting" || name == "job_held") restarting(event);
    if (name == "hang") hang(event);
    if (name == "hang_over") hang_over(event);
    if (name == "finding" || name == "pace") add_finding(field(event, "finding"));
    if (name == "notice" && field(event, "level") != "info") add_incident(Incident::Kind::note, event);
    if (name == "signal_received" && field(event, "effect") != "forward") add_incident(Incident::Kind::note, event);
    if (name == "job_ended") job_ended(event);
  }

  PastRun run;
  bool is_empty = true;

 private:
  void job_started(const json& event) {
    run.job = as_text(field(event, "job"), kLongestLine);
    run.host = as_text(field(event, "host"), kLongestLine);
    run.pid = as_integer(field(event, "pid")).value_or(0);
    run.command.clear();
    std::size_t size = 0;
    for (const auto& word : field(event, "command")) {
      run.command.push_back(size < kLongestCommand ? as_text(word, kLongestPassage) : "...");
      if (size >= kLongestCommand) break;
      size += run.command.back().size() + 1;
    }
  }

  void attempt_started(const json& event) {
    end_attempt(false, "");
    const auto number = [&](const char* key) { return as_integer(field(event, key)).value_or(0); };
    run.restarts = number("restarts");
    run.attempts.add({.number = number("attempt"),
                      .start = now_,
                      .world_size = number("world_size"),
                      .nodes = number("nodes"),
                      .node_rank = number("node_rank"),
                      .store_port = number("master_port")});
  }

  void restarting(const json& event) {
    const json& cause = field(event, "cause");
    run.restarts = as_integer(field(event, "restarts")).value_or(run.restarts);
    end_attempt(cause.is_object(),
                cause.is_object() ? failure_line(cause) : as_text(field(event, "change"), kLongestLine));
    add_incident(cause.is_object() ? Incident::Kind::failure : Incident::Kind::note, event);
    add_findings(cause);
  }

  void hang(const json& event) {
    if (run.hangs.items.empty() || run.hangs.items.back().over) {
      run.hangs.add({.began = std::max(now_ - as_seconds(field(event, "lasted")).value_or(0), run.start),
                     .reported = now_,
                     .headline = first_line(as_text(field(event, "text"), kLongestSentence))});
    }
    add_incident(Incident::Kind::hang, event);
    add_findings(event);
  }

  void hang_over(const json& event) {
    end_hang();
    add_incident(Incident::Kind::note, event);
  }

  void job_ended(const json& event) {
    const json& cause = field(event, "cause");
    run.result = result_named(as_text(field(event, "result"), kLongestLine));
    run.exit_status = as_integer(field(event, "exit_status"));
    run.restarts = as_integer(field(event, "restarts")).value_or(run.restarts);
    run.duration = as_seconds(field(event, "duration")).value_or(run.end - run.start);
    run.report = as_text(field(event, "text"), kLongestReport);
    if (run.result != RunResult::succeeded)
      run.error = cause.is_object() ? failure_line(cause) : first_line(as_text(field(event, "reason"), kLongestLine));
    end_attempt(run.result == RunResult::failed || run.result == RunResult::abandoned,
                run.error.empty() ? std::string(to_string(run.result)) : run.error);
    add_findings(cause);
    run.ledger.clear();
    const json& ledger = field(event, "ledger");
    if (!ledger.is_object()) return;
    for (const auto& entry : ledger.items()) {
      if (entry.value().is_number() && run.ledger.size() < kMostLedgerKeys)
        run.ledger.emplace_back(shortened(entry.key(), kLongestMetricName), *as_seconds(entry.value()));
    }
  }

  void end_hang() {
    if (!run.hangs.items.empty() && !run.hangs.items.back().over) run.hangs.items.back().over = now_;
  }

  void end_attempt(bool failed, std::string outcome) {
    end_hang();
    if (run.attempts.items.empty() || run.attempts.items.back().end) return;
    PastAttempt& attempt = run.attempts.items.back();
    attempt.end = now_;
    attempt.failed = failed;
    attempt.outcome = std::move(outcome);
  }

  void add_incident(Incident::Kind kind, const json& event) {
    run.incidents.add({now_, kind, as_text(field(event, "text"), kLongestPassage),
                       as_text(field(field(event, "cause"), "error"), kLongestPassage)});
  }

  void add_findings(const json& holder) {
    if (field(holder, "charge") == "hung") return;  // The hang's own event has had them.
    for (const auto& finding : field(holder, "findings")) add_finding(finding);
  }

  void add_finding(const json& stored) {
    const auto text = [&](const char* key) { return as_text(field(stored, key), kLongestSentence); };
    protocol::Finding finding{.rule = text("rule"),
                              .cause = text("cause"),
                              .evidence = text("evidence"),
                              .remedy = text("remedy"),
                              .likely = field(stored, "likely") == true};
    if (finding.cause.empty()) return;
    const auto known = std::ranges::find_if(run.findings.items, [&](const PastFinding& each) {
      return each.finding.rule == finding.rule && each.finding.cause == finding.cause;
    });
    if (known == run.findings.items.end()) return run.findings.add({now_, std::move(finding)});
    ++known->count;
  }

  double now_ = 0;
};

}  // namespace

PastRun run_from_events(const RunFiles& files) {
  RunBuilder builder;
  builder.run.folder = files.folder;
  builder.run.damaged_events = for_each_event(files, [&](const json& event) { builder.take(event); });
  if (builder.is_empty) throw LaunchError(1, "{}/events.jsonl is empty, unreadable or not an event log", files.folder);
  if (auto report = builder.run.has_ended() ? json() : read_report(files); report.contains("result")) {
    report["event"] = "job_ended";
    builder.take(report);
  }
  return std::move(builder.run);
}

}  // namespace ddp::launcher
