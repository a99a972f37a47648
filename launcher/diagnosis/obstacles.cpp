// The hangs that are no rank's wait for another.

#include <algorithm>

#include "launcher/diagnosis/failure_rules.hpp"
#include "launcher/diagnosis/hang_report.hpp"

namespace ddp::launcher {
namespace {

Ranks blocked_by(const JobView& job, Blocker blocker) {
  return select(job, [blocker](const RankView& rank) { return rank.blocker == blocker; });
}

std::string_view final_line(std::string_view text) { return text.substr(text.rfind('\n') + 1); }

Match in_debugger(const JobView& job) {
  const auto ranks = in_state(job, RankState::debugger);
  if (ranks.empty()) return std::nullopt;
  return Finding{"debugger", fmt::format("{} is in a debugger", label(ranks)), whereabouts(*ranks.front()),
                 "continue it, or remove the breakpoint; --hang-timeout is paused until then"};
}

Match stopped_by_signal(const JobView& job) {
  const auto ranks = in_state(job, RankState::stopped);
  if (ranks.empty()) return std::nullopt;
  return Finding{"stopped", fmt::format("{} was stopped by a signal such as SIGSTOP", label(ranks)),
                 "its process is in state T",
                 fmt::format("run `kill -CONT {}` on {}", ranks.front()->pid, ranks.front()->host)};
}

Match kept_alive(const JobView& job) {
  const auto ranks = in_state(job, RankState::raised);
  if (ranks.empty()) return std::nullopt;
  const auto& error = ranks.front()->error;
  return Finding{"raised",
                 fmt::format("{} raised an exception, but a thread or an exit handler keeps it alive", label(ranks)),
                 std::string(error.empty() ? "Python has left the program's code" : final_line(error)),
                 "fix that error, and start background threads with daemon=True"};
}

Match output_blocked(const JobView& job) {
  const auto node = std::ranges::find_if(job.nodes, &NodeView::output_blocked);
  if (node == job.nodes.end()) return std::nullopt;
  return Finding{"output_blocked", fmt::format("nothing is reading the output of {}", node->name),
                 "the launcher's buffer for its console or its log files is full",
                 "scroll on in the pager, unblock the pipe, or press Ctrl-Q; --hang-timeout is paused until then"};
}

Match at_prompt(const JobView& job) {
  auto ranks = blocked_by(job, Blocker::terminal);
  const bool on_terminal = !ranks.empty();
  if (!on_terminal) ranks = blocked_by(job, Blocker::input);
  if (ranks.empty()) return std::nullopt;
  const RankView& first = *ranks.front();
  return Finding{
      "prompt", fmt::format("{} waits for input from {}", label(ranks), on_terminal ? "the terminal" : "stdin"),
      fmt::format("it reads at {}{}", first.place,
                  first.last_output.empty() ? "" : fmt::format(", after printing \"{}\"", first.last_output)),
      "answer it, or turn the question off"};
}

Match runs_a_launcher(const JobView& job) {
  const auto ranks = blocked_by(job, Blocker::launcher);
  if (ranks.empty() || job.world_size == 1) return std::nullopt;
  return nested_launcher(fmt::format("{} runs {}", identify(*ranks.front()), ranks.front()->blocked_on));
}

Match stuck_in_handler(const JobView& job) {
  // Ranks that have lost a peer or timed out only follow the first.
  auto ranks = select(job, [](const RankView& rank) { return !rank.handling.empty() && !rank.halted(); });
  std::ranges::stable_partition(ranks, [](const RankView* rank) { return !contains(rank->handling, "gloo"); });
  if (ranks.empty()) return std::nullopt;
  const RankView& first = *ranks.front();
  return Finding{
      "error_in_progress", fmt::format("{} has raised {}", identify(first), first.handling),
      fmt::format("it is still in a `finally`, `except` or `with` block for that, at {}", whereabouts(first)),
      "fix that error, and make no collective call and no endless wait while cleaning up", true};
}

Match printed_an_error(const JobView& job) {
  const auto ranks =
      select(job, [](const RankView& rank) { return !rank.exception.empty() && !rank.halted() && !rank.working; });
  if (ranks.empty()) return std::nullopt;
  const RankView& first = *ranks.front();
  const auto evidence = fmt::format("{} printed \"{}\", and has not got on since", identify(first), first.exception);
  if (names_shared_memory(first.exception)) return shared_memory_ran_out(evidence, false);
  return Finding{"earlier_error", fmt::format("{} had an error that did not end it", label(ranks)), evidence,
                 "fix that error; a thread or a child process that has died of it may be what the rank waits for",
                 true};
}

Match waits_for_lock(const JobView& job) {
  const auto ranks = blocked_by(job, Blocker::lock);
  if (ranks.empty()) return std::nullopt;
  const auto holders = select(job, &RankView::working);
  const auto& file = ranks.front()->blocked_on;
  return Finding{
      "lock_file", fmt::format("{} {} for the lock file {}", label(ranks), ranks.size() == 1 ? "waits" : "wait", file),
      holders.empty()
          ? fmt::format("no rank is at work, and rank {} is at {}", ranks.front()->rank, whereabouts(*ranks.front()))
          : fmt::format("{} is busy, and may hold it", label(holders)),
      holders.empty() ? "if no other job holds it, a killed one has left it behind, so remove it"
                      : "wait, if that is a build or a download"};
}

}  // namespace

std::vector<Finding> find_obstacles(const JobView& job) {
  std::vector<Finding> found;
  for (const auto rule : {in_debugger, stopped_by_signal, kept_alive, output_blocked, at_prompt, runs_a_launcher,
                          stuck_in_handler, printed_an_error, waits_for_lock}) {
    if (auto finding = rule(job)) found.push_back(std::move(*finding));
  }
  return found;
}

}  // namespace ddp::launcher
