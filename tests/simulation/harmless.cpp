#include "tests/simulation/harmless.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tests/simulation/faults.hpp"

namespace ddp::test {
namespace {

using namespace protocol;
using namespace std::chrono_literals;

/// Longer than a whole chain of faults, since a wait beyond it ends the job by the user's own rule.
constexpr Duration kAmpleJoinTimeout = 2h;

void inject_harmless_fault(SimulatedJob& job, SimulatedJob::Program* server, Duration longest) {
  Timeline& chance = job.timeline;
  const auto nodes = living(job);
  if (nodes.empty()) return;
  auto* node = nodes[chance.one_in(3) ? 0 : chance.below(nodes.size())];
  SimulatedJob::Program& victim = server != nullptr && chance.one_in(3) ? *server : *node;
  const auto length = chance.up_to(longest);
  switch (chance.below(8)) {
    case 0: return freeze(job, victim, length);
    case 1: return node->suspend(length);
    case 2: return suspend_all(job, length);
    case 3: return stall_network(job, length);
    case 4: return reset_links(job, victim);
    case 5: return partition(job, victim.machine, length, true);
    default: return partition(job, victim.machine, length);
  }
}

void check_ran_once(SimulatedJob& job, Form form) {
  for (const auto& node : job.nodes()) {
    Referee::require(node.launches == 1 && node.finished_groups.size() == 1, "a healthy job did not run once");
    Referee::require(node.verdict->kind == Verdict::Kind::succeeded, "a node did not say that the job succeeded");
    const bool needs_no_lease = form == Form::fixed_ranks || form == Form::srun_step;
    Referee::require(!needs_no_lease || node.lease_pauses == 0, "workers were paused though none could replace them");
  }
}

void check_finished_work_stands(SimulatedJob& job, Form form) {
  std::map<std::uint16_t, int> finished;
  for (const auto& node : job.nodes()) {
    for (const auto group : node.finished_groups) ++finished[group];
  }
  for (const auto& [group, nodes] : finished) {
    // `serve` may lose touch with a whole group, and then cannot know whether spares would repeat its work.
    if (form == Form::served && nodes < std::ssize(job.nodes())) continue;
    Referee::require(nodes < job.referee.size_of(group) || group == job.referee.last_group(),
                     "a program that had finished was run again");
  }
}

}  // namespace

StormReport run_harmless_faults(std::uint64_t seed, std::function<void(const std::string&)> trace) {
  const Form form = form_of(seed);
  JobRules rules = rules_of(seed);
  rules.join_timeout = kAmpleJoinTimeout;
  SimulatedJob job(rules, seed);
  Timeline& chance = job.timeline;
  job.trace = std::move(trace);
  job.network.uses_codec = chance.one_in(50);
  job.network.longest_delay = chance.one_in(2) ? 2ms : 200ms;
  const Duration work = 1s + chance.up_to(120s);
  job.habits = {.longest_stop = 3s,
                .longest_kill = 400ms,
                .clock_drift = 0.01,
                .work = [&chance, work] { return work + chance.up_to(2s); },
                .listed_machines = chance.one_in(2) ? 1U : 3U};

  auto* server = form == Form::served ? &job.serve("head") : nullptr;
  const int count = chance.one_in(4) ? rules.max_nodes : rules.min_nodes;
  for (int index = 0; index < count; ++index) {
    job.add(fmt::format("m{}", (index + seed / 10) % static_cast<std::uint64_t>(count)),
            {.node_rank = form == Form::fixed_ranks ? std::optional(index) : std::nullopt});
  }
  StormReport report{.faults = 1 + chance.below(12), .owed_progress = count == rules.min_nodes};
  const Duration longest_fault = chance.one_in(3) ? 5min : 90s;
  for (std::size_t fault = 0; fault < report.faults; ++fault) {
    wait_for_next_fault(job);
    inject_harmless_fault(job, server, longest_fault);
  }
  const auto all_ended = [&job] { return living(job).empty(); };
  Referee::require(all_ended() || chance.run_until(job.now() + 3 * kAmpleJoinTimeout, all_ended),
                   "a launcher never ended");

  if (report.owed_progress) check_ran_once(job, form);
  if (job.referee.runs() == 1) check_finished_work_stands(job, form);
  report.groups = job.referee.groups();
  report.changes_of_coordinator = job.referee.coordinators() - std::min(job.referee.coordinators(), job.referee.runs());
  report.messages = job.network.messages();
  return report;
}

}  // namespace ddp::test
