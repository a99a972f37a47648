#include "launcher/events/events.hpp"

#include <csignal>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

using namespace protocol;

std::string who_and_how(const WorkerFailure& failure) {
  return fmt::format("rank {} ({}{}{}{}) {}", failure.rank, failure.host,
                     failure.pid != 0 ? fmt::format(", pid {}", failure.pid) : "", failure.gpu.empty() ? "" : ", GPU ",
                     failure.gpu,
                     !failure.charge.empty() ? failure.charge
                     : failure.pid != 0      ? failure.status.describe()
                                             : "could not start");
}

std::string grounds(const Finding& finding, std::string_view indent) {
  return fmt::format("\n{}Evidence: {}.\n{}Try: {}.", indent, finding.evidence, indent, finding.remedy);
}

std::string causes(const std::vector<Finding>& findings) {
  std::string text;
  for (const auto& finding : findings)
    text += fmt::format("{}{}.{}", finding.likely ? "\n  Likely cause: " : "\n  Cause: ", finding.cause,
                        grounds(finding, "    "));
  return text;
}

std::string after_restarts(int restarts) {
  return restarts > 0 ? fmt::format(" after {}", count_of(restarts, "restart")) : "";
}

ConsoleText text_of(const JobStarted& job) {
  return {Verbosity::debug, fmt::format("job {} on {}, pid {}", job.job, job.host, job.pid)};
}

ConsoleText text_of(const AttemptStarted& started) {
  const Assignment& assignment = started.assignment;
  auto text = fmt::format("starting {} {}", count_of(started.workers, "worker"), started.binding);
  if (assignment.node_count > 1) {
    const int last = assignment.first_rank + started.workers - 1;
    text += fmt::format(
        "; node {} of {}, {} of {}", assignment.node_rank, assignment.node_count,
        started.workers == 1 ? fmt::format("rank {}", last) : fmt::format("ranks {}-{}", assignment.first_rank, last),
        assignment.world_size);
  }
  return {started.ranks_are_news ? Verbosity::info : Verbosity::debug, text};
}

ConsoleText text_of(const WorkerStarted& worker) {
  return {Verbosity::debug, fmt::format("rank {} started as pid {}", worker.rank, worker.pid)};
}
ConsoleText text_of(const WorkerExited& worker) {
  return {Verbosity::debug, fmt::format("rank {} {}", worker.rank, worker.status.describe())};
}

ConsoleText text_of(const SignalReceived& received) {
  const auto name = signal_name(received.signal);
  switch (received.effect) {
    case SignalReceived::Effect::stop:
      return {Verbosity::info, fmt::format("{}: stopping the job{}", name,
                                           received.signal == SIGINT ? "; press Ctrl-C again to kill it" : "")};
    case SignalReceived::Effect::kill: return {Verbosity::info, fmt::format("{}: killing the workers", name)};
    case SignalReceived::Effect::forward: break;
  }
  return {Verbosity::debug, fmt::format("forwarding {}", name)};
}

ConsoleText text_of(const AttemptOver& over) {
  if (!over.reason.empty() || !over.cause) {
    return {Verbosity::warning, fmt::format("{}{}; regrouping, which costs no restart",
                                            over.cause ? who_and_how(*over.cause) + ", and " : "", over.reason)};
  }
  return {Verbosity::warning,
          fmt::format(
              "{}; restart {} of {}{}{}", who_and_how(*over.cause), over.restarts, over.max_restarts,
              over.delay > Duration::zero() ? fmt::format(" in {}", format_duration(over.delay)) : "",
              over.cause->charge.empty() || over.cause->status.code != kExitHung ? causes(over.cause->findings) : "")};
}

ConsoleText text_of(const Finding& finding) {
  return {Verbosity::warning, fmt::format("note: {}.{}", finding.cause, grounds(finding, "  "))};
}

ConsoleText text_of(const PacePattern& pattern) { return {Verbosity::debug, text_of(pattern.finding).text}; }

ConsoleText text_of(const CheckpointFound& found) {
  using Use = CheckpointFound::Use;
  if (found.use == Use::saved)
    return {Verbosity::debug, fmt::format("{} is complete ({})", found.path, format_bytes(found.bytes))};
  return {Verbosity::info,
          fmt::format("{} {}, saved {} ago", found.use == Use::resumed ? "resuming from" : "the job's checkpoint is",
                      found.path, rounded_duration(found.age))};
}

ConsoleText text_of(const HangFound& found) {
  auto text = found.report.headline;
  for (const auto& lines : {found.report.places, found.report.details}) {
    for (const auto& line : lines) text += fmt::format("\n  {}", line);
  }
  return {found.is_echo ? Verbosity::debug : Verbosity::warning, text + causes(found.report.findings)};
}

ConsoleText text_of(const HangOver& over) {
  return {over.is_echo ? Verbosity::debug : Verbosity::warning, "the job makes progress again"};
}

ConsoleText text_of(const Notice& notice) {
  if (notice.level == Notice::Level::warning) return {Verbosity::warning, fmt::format("warning: {}", notice.text)};
  // A wait is never silent, whatever else the user has turned off.
  return {notice.level == Notice::Level::waiting ? Verbosity::warning : Verbosity::info, notice.text};
}

/// Later attempts often fail only of what the first has left behind.
std::string first_failure(const WorkerFailure& first, const WorkerFailure& last) {
  if (first.error == last.error && first.status.shell_status() == last.status.shell_status()) return {};
  auto text = fmt::format("\n  The first failure: {}", who_and_how(first));
  for (const auto& line : split(first.error, '\n')) text += fmt::format("\n    {}", line);
  for (const auto& finding : first.findings) text += fmt::format("\n    Its cause: {}.", finding.cause);
  return text;
}

std::string time_line(const JobEnded& ended) {
  constexpr Duration kLongTraining = 60s;
  const auto& ledger = ended.ledger;
  const auto trained = ledger[Ledger::training] + ledger[Ledger::lost];
  const bool is_worth_a_line =
      trained >= kLongTraining || (trained > Duration::zero() && ledger[Ledger::recovery] > Duration::zero());
  return is_worth_a_line ? fmt::format("\n  Time: {}.", ledger_text(ledger)) : "";
}

std::string file_lines(const JobEnded& ended) {
  std::string text;
  for (const auto& file : ended.cut_off) {
    text += fmt::format("\n  Cut off: {}, which rank {} ({}) was writing{}.", file.path, file.rank, file.host,
                        ended.verdict.restarts > 0 ? fmt::format(" in attempt {}", file.attempt) : "");
  }
  if (!ended.checkpoint.empty()) text += fmt::format("\n  Newest complete checkpoint: {}", ended.checkpoint);
  return text;
}

std::string failure_report(const JobEnded& ended) {
  const Verdict& verdict = ended.verdict;
  auto text = fmt::format("job failed{}: {}", after_restarts(verdict.restarts),
                          verdict.cause ? who_and_how(*verdict.cause) : verdict.reason);
  if (verdict.cause) {
    const auto& cause = *verdict.cause;
    text += cause.error.empty() ? "\n  It wrote nothing to stderr." : fmt::format("\n  {}:", cause.error_source);
    for (const auto& line : split(cause.error, '\n')) text += fmt::format("\n    {}", line);
    text += causes(cause.findings);
    if (!verdict.reason.empty()) text += fmt::format("\n  Not restarted: {}.", verdict.reason);
    if (ended.first_failure) text += first_failure(*ended.first_failure, cause);
  }
  if (!verdict.others.empty()) text += fmt::format("\n  Others: {}.", verdict.others);
  text += file_lines(ended) + time_line(ended);
  if (!ended.log_folder.empty()) text += fmt::format("\n  Logs: {}", ended.log_folder);
  return text;
}

ConsoleText text_of(const JobHeld& held) {
  return {Verbosity::error,
          fmt::format("{}\n  Holding the nodes for {}. Mend the code, and run `ddplaunch restart` on any of them.",
                      failure_report(held.report), rounded_duration(held.hold))};
}

ConsoleText text_of(const JobEnded& ended) {
  const Verdict& verdict = ended.verdict;
  const auto logs = ended.log_folder.empty() ? "" : fmt::format("; logs in {}", ended.log_folder);
  switch (verdict.kind) {
    case Verdict::Kind::succeeded:
      if (ended.was_spare) {
        return {Verbosity::warning,
                fmt::format("this node was a spare and ran nothing; the job succeeded on the others{}", logs)};
      }
      return {
          Verbosity::info,
          fmt::format("job succeeded in {}{}{}{}{}{}", format_duration(ended.lasted), after_restarts(verdict.restarts),
                      verdict.reason.empty() ? "" : " on this node; ", verdict.reason, logs, time_line(ended))};
    case Verdict::Kind::stopped:
      return {Verbosity::warning, fmt::format("{}{}{}{}{}{}{}", verdict.reason, verdict.others.empty() ? "" : ": ",
                                              verdict.others, ended.sender.empty() ? "" : "; the signal came from ",
                                              ended.sender, logs, file_lines(ended) + time_line(ended))};
    default: return {Verbosity::error, failure_report(ended)};
  }
}

}  // namespace

ConsoleText console_text(const Event& event) {
  auto result = std::visit([](const auto& body) { return text_of(body); }, event);
  result.text = printable(std::move(result.text));
  return result;
}

}  // namespace ddp::launcher
