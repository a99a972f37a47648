#include "tests/simulation/storm.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tests/simulation/faults.hpp"

namespace ddp::test {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using Node = SimulatedJob::Node;

constexpr std::size_t kMachines = 8;
constexpr Duration kLongestOutage = 90s;
const WorkerFailure kCrash = {.pid = 1, .status = {.code = 3}};

class Storm {
 public:
  Storm(std::uint64_t seed, std::function<void(const std::string&)> trace)
      : form_(form_of(seed)), rules_(rules_of(seed)), job_(rules_, seed), chance_(job_.timeline) {
    job_.trace = std::move(trace);
    job_.network.uses_codec = chance_.one_in(50);
    job_.network.longest_delay = chance_.one_in(2) ? 2ms : 200ms;
    only_crashes_ = chance_.one_in(4);
    const Duration longest_work = chance_.one_in(3) ? 30s : 300s;
    job_.habits = {
        .longest_stop = only_crashes_ ? 3s : 30s,
        .longest_kill = 400ms,
        .clock_drift = 0.01,
        .dies_untidily = !only_crashes_,
        .work = [this, longest_work] { return calm_ ? 5s : longest_work / 2 + chance_.up_to(longest_work / 2); },
        .listed_machines = chance_.one_in(2) ? 1U : 3U};
    for (std::size_t index = 0; index < kMachines; ++index) job_.machine(fmt::format("m{}", index));
  }

  StormReport run() {
    if (form_ == Form::served) server_ = &job_.serve("m0");
    const auto first = static_cast<std::size_t>(rules_.max_nodes) + (rules_.allows_successor() ? chance_.below(2) : 0);
    for (std::size_t index = 0; index < first; ++index) {
      start(fmt::format("m{}", index + (server_ != nullptr ? 1 : 0)), static_cast<int>(index));
    }
    job_.run_for(chance_.up_to(10s));

    StormReport report{.faults = 1 + chance_.below(12)};
    for (std::size_t fault = 0; fault < report.faults; ++fault) {
      strike();
      wait_for_next_fault(job_);
    }
    report.owed_progress = recover();
    report.groups = job_.referee.groups();
    report.changes_of_coordinator =
        job_.referee.coordinators() - std::min(job_.referee.coordinators(), job_.referee.runs());
    report.messages = job_.network.messages();
    return report;
  }

 private:
  void start(const std::string& machine, int rank) {
    job_.add(machine, {.workers = 1 + static_cast<int>(chance_.below(3)),
                       .node_rank = form_ == Form::fixed_ranks ? std::optional(rank) : std::nullopt});
  }

  void strike() {
    const auto nodes = living(job_);
    if (nodes.empty()) return;
    Node* node = nodes[chance_.below(nodes.size())];
    SimulatedJob::Program* victim = node;
    if (chance_.one_in(2)) {
      const auto host =
          std::ranges::find_if(nodes, [](const Node* each) { return each->participant.roles().coordinates(); });
      if (host != nodes.end()) victim = node = *host;
      if (server_ != nullptr) victim = server_;
    }
    switch (chance_.below(only_crashes_ ? 5 : 14)) {
      case 0:
        if (node->running)
          job_.fail(*node, chance_.one_in(3) ? WorkerFailure{.status = {1}, .blames_peer = true} : kCrash);
        break;
      case 1:
      case 2: job_.kill(*victim); break;
      case 3: job_.leave(*node, SIGTERM); break;
      case 4:
        bring_back(
            *std::next(job_.machines().begin(), chance_.one_in(2) ? 0 : static_cast<long>(chance_.below(kMachines))));
        break;
      case 5: freeze(job_, *victim, chance_.up_to(kLongestOutage)); break;
      case 6: job_.power_off(victim->machine, chance_.up_to(kLongestOutage)); break;
      case 7: reset_links(job_, *victim); break;
      case 8: stall_network(job_, chance_.up_to(kLongestOutage)); break;
      case 9: node->suspend(chance_.up_to(kLongestOutage)); break;
      default: partition(job_, victim->machine, chance_.up_to(kLongestOutage));
    }
    if (server_ != nullptr && server_->dead && chance_.one_in(2)) {
      chance_.after(chance_.up_to(20s), [this] { restart_server(); });
    }
  }

  void restart_server() {
    if (server_->dead && server_->machine.is_up) server_ = &job_.serve("m0");
  }

  void bring_back(const Machine& machine) {
    if (!machine.is_up || !rules_.replaceable) return;
    if (server_ != nullptr && &machine == &server_->machine) return restart_server();
    const auto other_rank = 1 + chance_.below(static_cast<std::size_t>(rules_.max_nodes) - 1);
    start(machine.name, &machine == &job_.machines().front() ? 0 : static_cast<int>(other_rank));
  }

  /// Lets the outages end, brings replacements, and sees the job to its end. Returns whether it had to finish.
  bool recover() {
    job_.run_for(kLongestOutage);
    calm_ = true;
    const auto survivors = living(job_);
    std::set<std::string> identities;
    for (const Node* node : survivors) {
      if (!node->told_to_leave) identities.insert(node->info.identity);
    }
    const bool was_over = std::ranges::any_of(job_.nodes(), [](const Node& node) {
      return node.verdict && (node.verdict->kind != Verdict::Kind::abandoned &&
                              (!node.told_to_leave || contains(node.verdict->reason, " on ")));
    });
    const bool enough_survived =
        form_ == Form::elective
            ? job_.referee.majority_is_among(identities) || (only_crashes_ && job_.referee.voter_is_among(identities))
            : !identities.empty() && rules_.replaceable;
    const bool owes_progress = enough_survived && !was_over && job_.referee.runs() <= 1;

    bring_back(job_.machines().front());
    job_.run_for(1s);
    for (int index = 0; index < rules_.min_nodes && owes_progress && !living(job_).empty(); ++index) {
      // The user claims only ranks that nobody has any more.
      const auto has_rank = [&](const Node* node) { return node->info.node_rank == index && !node->told_to_leave; };
      if (form_ == Form::fixed_ranks && (index == 0 || std::ranges::any_of(living(job_), has_rank))) continue;
      start(fmt::format("spare{}", index), index);
    }
    const auto all_ended = [&] {
      return std::ranges::all_of(survivors, [](const Node* node) { return node->verdict.has_value(); });
    };
    Referee::require(all_ended() || chance_.run_until(job_.now() + 1h, all_ended), "a launcher never ended");
    // If some nodes finished and another never came back, running the program again could repeat finished work.
    const auto may_have_finished = [](const Node& node) { return !node.finished_groups.empty(); };
    const auto was_given_up = [](const Node* node) { return node->verdict->kind == Verdict::Kind::abandoned; };
    if (!owes_progress) return false;
    if (std::ranges::all_of(survivors, was_given_up) && std::ranges::any_of(job_.nodes(), may_have_finished))
      return false;
    Referee::require(!std::ranges::all_of(survivors, was_given_up),
                     "the job was given up although enough had survived");
    return true;
  }

  Form form_;
  JobRules rules_;
  SimulatedJob job_;
  Timeline& chance_;
  SimulatedJob::Program* server_ = nullptr;
  bool only_crashes_ = false;
  bool calm_ = false;
};

}  // namespace

StormReport run_storm(std::uint64_t seed, std::function<void(const std::string&)> trace) {
  return Storm(seed, std::move(trace)).run();
}

std::size_t messages_of_a_job(int nodes) {
  SimulatedJob job({.min_nodes = nodes - 1, .max_nodes = nodes, .max_restarts = 1});
  job.network.uses_codec = nodes <= 100;
  for (int index = 0; index < nodes; ++index) job.add(fmt::format("node{}", index));
  job.kill(job.nodes().front());
  job.run_for(1s);
  Node& last = job.nodes().back();
  Referee::require(last.running && last.running->attempt == 1, "no successor took over at once");
  job.fail(last, kCrash);
  for (Node& node : job.nodes()) {
    if (node.running) job.finish(node);
  }
  Referee::require(last.verdict && last.verdict->exit_status == 0 && last.verdict->restarts == 1,
                   "the job did not succeed");
  return job.network.messages();
}

}  // namespace ddp::test
