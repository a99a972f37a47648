#include "tests/simulation/faults.hpp"

#include "base/text.hpp"

namespace ddp::test {

using namespace protocol;
using namespace std::chrono_literals;

Form form_of(std::uint64_t seed) {
  switch (seed % 10) {
    case 6:
    case 7: return Form::served;
    case 8: return Form::fixed_ranks;
    case 9: return Form::srun_step;
    default: return Form::elective;
  }
}

JobRules rules_of(std::uint64_t seed) {
  Timeline chance(~seed);
  JobRules rules{.max_nodes = 2 + static_cast<int>(chance.below(5)),
                 .max_restarts = static_cast<int>(chance.below(5)),
                 .last_call = chance.up_to(30s),
                 .replaceable = form_of(seed) != Form::srun_step,
                 .elective = form_of(seed) != Form::fixed_ranks};
  rules.min_nodes = rules.max_nodes;
  if (rules.allows_successor())
    rules.min_nodes -= static_cast<int>(chance.below(static_cast<std::size_t>(rules.max_nodes)));
  return rules;
}

std::vector<SimulatedJob::Node*> living(SimulatedJob& job) {
  std::vector<SimulatedJob::Node*> nodes;
  for (auto& node : job.nodes()) {
    if (!node.dead && !node.verdict) nodes.push_back(&node);
  }
  return nodes;
}

void partition(SimulatedJob& job, const Machine& victim, Duration length, bool rejects) {
  Timeline& chance = job.timeline;
  Network::Cut out{.from = {&victim}, .rejects = rejects};
  const auto share = 2 + chance.below(4);
  const bool is_partial = chance.one_in(4);
  for (const Machine& machine : job.machines()) {
    if (&machine == &victim || (is_partial && chance.one_in(2))) continue;
    (chance.one_in(share) ? out.from : out.to).insert(&machine);
  }
  const auto ways = chance.below(4);
  for (const auto& [cut, skipped] : {std::pair{out, 0U}, {Network::Cut{out.to, out.from, rejects}, 1U}}) {
    if (ways != skipped) chance.after(length, [&job, id = job.network.cut(cut)] { job.network.heal(id); });
  }
  if (job.trace)
    job.trace(fmt::format("{} around {} for {}", rejects ? "a firewall" : "a partition", victim.name,
                          format_duration(length)));
}

void stall_network(SimulatedJob& job, Duration length) {
  for (const Machine& machine : job.machines()) {
    Network::Cut cut{.from = {&machine}};
    for (const Machine& other : job.machines()) {
      if (&other != &machine) cut.to.insert(&other);
    }
    job.timeline.after(length, [&job, id = job.network.cut(cut)] { job.network.heal(id); });
  }
  if (job.trace) job.trace(fmt::format("the network stalls for {}", format_duration(length)));
}

void freeze(SimulatedJob& job, SimulatedJob::Program& victim, Duration length) {
  victim.freeze();
  job.timeline.after(length, [&victim] { victim.thaw(); });
  if (job.trace) job.trace(fmt::format("a program on {} freezes for {}", victim.machine.name, format_duration(length)));
}

void suspend_all(SimulatedJob& job, Duration length) {
  for (auto* node : living(job)) node->suspend(length + job.timeline.up_to(1s));
  if (job.trace) job.trace(fmt::format("the job is suspended for {}", format_duration(length)));
}

void reset_links(SimulatedJob& job, SimulatedJob::Program& victim) {
  for (const LinkId link : job.network.links_of(victim)) {
    if (!job.timeline.one_in(4)) job.network.reset(victim, link);
  }
}

void wait_for_next_fault(SimulatedJob& job) {
  Timeline& chance = job.timeline;
  if (chance.one_in(2)) return job.run_for(chance.up_to(40s));
  const auto progress = [&job] {
    std::size_t sum = 0;
    for (auto& node : job.nodes()) {
      sum += node.finished_groups.size();
      for (const auto& configuration : node.participant.member().configurations().all()) {
        sum += 3 * static_cast<std::size_t>(configuration.number) + static_cast<std::size_t>(configuration.stage) + 1;
      }
    }
    return sum;
  };
  chance.run_until(job.now() + 40s, [&, before = progress()] { return progress() != before; });
  job.run_for(chance.up_to(6 * job.network.longest_delay));
}

}  // namespace ddp::test
