#include "rendezvous/protocol/job.hpp"

#include "base/text.hpp"

namespace ddp::protocol {

std::string describe(const NodeInfo& node) { return fmt::format("{} (pid {})", node.name, node.pid); }

bool caused_earlier(const WorkerFailure& left, const WorkerFailure& right) {
  if (left.charge.empty() != right.charge.empty()) return right.charge.empty();
  if (left.after_stop != right.after_stop) return right.after_stop;
  if (left.blames_peer != right.blames_peer) return right.blames_peer;
  return left.age > right.age;
}

std::string describe_others(const Outcome& outcome) {
  std::vector<std::string> parts;
  const auto add = [&](std::vector<int> ranks, std::string_view of_one, std::string_view of_many) {
    if (outcome.first_failure) std::erase(ranks, outcome.first_failure->rank);
    if (!ranks.empty()) parts.push_back(fmt::format("{} {}", name_ranks(ranks), ranks.size() == 1 ? of_one : of_many));
  };
  const auto* failed = outcome.first_failure ? "also failed" : "failed";
  add(outcome.failed, failed, failed);
  add(outcome.stopped, "was stopped", "were stopped");
  add(outcome.killed, "had to be killed", "had to be killed");
  add(outcome.finished, "had finished", "had finished");
  return join(parts, "; ");
}

void explain_lost_peer(Outcome& outcome) {
  auto& failure = outcome.first_failure;
  if (!failure || !failure->blames_peer) return;
  auto& findings = failure->findings;
  if (!findings.empty() && findings.front().rule != kRemoteErrorRule) return;
  if (auto error = outcome.handled_error) {
    error->status = failure->status;
    error->final_because = failure->final_because;
    error->charge = "exited with status 0 after an error";
    error->findings = {{"ended_on_error", fmt::format("rank {} caught this exception, and left the job", error->rank),
                        fmt::format("rank {} then reported a lost peer", failure->rank),
                        "fix that error, and let exceptions end the script", true}};
    failure = std::move(error);
  } else if (!outcome.finished.empty()) {
    findings.insert(findings.begin(),
                    {"early_exit", fmt::format("{} left while others still needed it", name_ranks(outcome.finished)),
                     fmt::format("it exited with status 0, and rank {} then reported a lost peer", failure->rank),
                     "make every rank take the same number of steps; look for uneven data or an early return", true});
  } else if (findings.empty()) {
    findings.push_back({"lost_peer", "the network, or a rank that left its process group",
                        "this error only reports a lost peer, and no rank failed with one of its own",
                        "check the nodes with `ddplaunch doctor --collectives`", true});
  }
}

Verdict Verdict::stopped_by(int signal, std::string_view where) {
  return {.kind = Kind::stopped,
          .exit_status = ExitStatus{.signal = signal}.shell_status(),
          .reason = fmt::format("stopped by {}{}{}", signal_name(signal), where.empty() ? "" : " on ", where),
          .signal = signal};
}

Verdict Verdict::abandoned(std::string reason, int exit_status) {
  return {.kind = Kind::abandoned, .exit_status = exit_status, .reason = std::move(reason)};
}

}  // namespace ddp::protocol
