// What becomes of a job that loses its coordinator, with the default times.

#include <catch2/catch.hpp>
#include <csignal>

#include "base/text.hpp"
#include "tests/simulation/simulated_job.hpp"

using namespace ddp::protocol;
using namespace std::chrono_literals;
using ddp::Duration;
using ddp::TimePoint;
using ddp::test::SimulatedJob;
using Nodes = std::vector<SimulatedJob::Node*>;

namespace {

Nodes start(SimulatedJob& job, int count) {
  Nodes nodes;
  nodes.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) nodes.push_back(&job.add(fmt::format("node{}", index)));
  return nodes;
}

Duration time_to_attempt(SimulatedJob& job, const SimulatedJob::Node& node, int attempt) {
  const auto from = job.now();
  job.timeline.run_until(from + 10min, [&] { return node.running && node.running->attempt == attempt; });
  return job.now() - from;
}

}  // namespace

TEST_CASE("failover takes under 20 s after silence, even if the first heirs fall silent too", "[slow]") {
  const std::uint64_t seed = GENERATE(range(0U, 10U));
  const bool with_heirs = GENERATE(false, true);
  SimulatedJob job({.min_nodes = 2, .max_nodes = 7}, seed);
  job.habits.clock_drift = 0.01;
  job.network.longest_delay = 1ms;
  const auto nodes = start(job, 7);
  job.run_for(10s + job.timeline.up_to(2s));
  job.cut_off(with_heirs ? std::vector<const SimulatedJob::Node*>{nodes[0], nodes[1], nodes[2]}
                         : std::vector<const SimulatedJob::Node*>{nodes[0]});
  CHECK(time_to_attempt(job, *nodes[6], 1) < 20s);
  CHECK(nodes[6]->running.value().node_count == (with_heirs ? 4 : 6));
}

TEST_CASE("after crashes, one after the other or together, the last node goes on at once") {
  const bool together = GENERATE(false, true);
  SimulatedJob job({.min_nodes = 1, .max_nodes = 5});
  const auto nodes = start(job, 5);
  if (together) job.network.longest_delay = 1ms;
  for (int index = 0; index < 4; ++index) {
    job.kill(*nodes[static_cast<std::size_t>(index)]);
    if (!together) job.run_for(100ms);
  }
  job.run_for(100ms);
  CHECK(nodes[4]->running.value().node_count == 1);
}

TEST_CASE("after a crash, a member that is silent is waited for until its lease is over") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 4});
  const auto nodes = start(job, 4);
  job.cut_off({nodes[3]});
  job.kill(*nodes[0]);
  const auto wait = time_to_attempt(job, *nodes[1], 1);
  CHECK((wait >= 15s && wait < 20s));
}

TEST_CASE("of two equal halves, the coordinator's goes on") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 4});
  const auto nodes = start(job, 4);
  job.cut_off({nodes[0], nodes[3]});
  job.run_for(5min);
  CHECK(nodes[3]->running.value().node_count == 2);
  CHECK(nodes[1]->paused);
}

TEST_CASE("a stall of half the keep-alive time harms nobody, wherever and whenever it comes") {
  const std::size_t victim = GENERATE(0, 1);
  const Duration offset = 250ms * GENERATE(range(0, 8));
  SimulatedJob job({.min_nodes = 1, .max_nodes = 3});
  const auto nodes = start(job, 3);
  job.run_for(10s + offset);
  nodes[victim]->freeze();
  job.run_for(7500ms);
  nodes[victim]->thaw();
  job.run_for(1min);
  for (const auto* node : nodes) CHECK(node->running.value().attempt == 0);
}

TEST_CASE("a coordinator hands a large job over, although most of its members have left") {
  SimulatedJob job({.min_nodes = 10, .max_nodes = 30});
  const auto nodes = start(job, 30);
  nodes[29]->slow_to_stop = true;
  for (std::size_t index = 0; index < 20; ++index) job.leave(*nodes[index], SIGTERM);
  job.finish(*nodes[29]);
  job.run_for(100ms);
  CHECK(nodes[0]->verdict.value().exit_status == 143);
  CHECK(nodes[29]->running.value().node_count == 10);
}

TEST_CASE("workers ride out an absence of serve for 10 s, or for 50 s in a job of fixed size", "[slow]") {
  const int min_nodes = GENERATE(1, 2);
  const Duration offset = 250ms * GENERATE(range(0, 8));
  SimulatedJob job({.min_nodes = min_nodes, .max_nodes = 2});
  auto& server = job.serve("head");
  const auto nodes = start(job, 2);
  job.run_for(10s + offset);
  job.kill(server);
  job.run_for(min_nodes == 1 ? 10s : 50s);
  job.serve("head");
  job.run_for(5min);
  for (auto* node : nodes) {
    CHECK(node->running.value().attempt == 0);
    job.finish(*node);
  }
  CHECK(nodes[0]->verdict.value().exit_status == 0);
}

TEST_CASE("after a restart of serve, a node that was replaced does not start beside its replacement") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 2, .last_call = 0s});
  auto& server = job.serve("head");
  auto& replaced = job.add("replaced");
  job.run_for(5s);
  job.cut_off({&replaced});
  const auto& replacement = job.add("replacement");
  job.run_for(1min);
  REQUIRE(replacement.running);
  job.network.heal_all();
  job.cut_off({&replacement});
  job.kill(server);
  job.serve("head");
  job.run_for(1min);
  CHECK(replaced.running);
}

TEST_CASE("a coordinator that the others have long seen missing starts them at once") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .elective = false});
  const auto nodes = start(job, 2);
  job.kill(*nodes[0]);
  job.run_for(2min);
  job.add("node0");
  CHECK(time_to_attempt(job, *nodes[1], 1) < 1s);
}

TEST_CASE("a waiting replacement and a new launcher at the endpoint do not start a second run") {
  const Duration offset = 100ms * GENERATE(range(0, 5));
  SimulatedJob job({.min_nodes = 1, .max_nodes = 2});
  const auto nodes = start(job, 2);
  job.kill(*nodes[0]);
  job.run_for(offset);
  job.add("replacement");
  job.run_for(10s + 250ms);
  job.add("node0");
  job.run_for(1min);
  CHECK(job.referee.runs() == 1);
  CHECK(nodes[1]->running.value().node_count == 2);
}

TEST_CASE("after a reboot of the coordinator of two, starting both again begins a new run") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2});
  const auto nodes = start(job, 2);
  job.power_off(nodes[0]->machine, 2min);
  job.run_for(3min);
  const auto& rebooted = job.add("node0");
  job.run_for(1min);
  CHECK_THAT(nodes[1]->verdict.value().reason, Catch::Contains("no majority"));
  job.add("node1");
  job.run_for(2s);
  CHECK(rebooted.running.value().attempt == 0);
}

TEST_CASE("a signal that ends the job does so from any node, although the others are enough") {
  const std::size_t signalled = GENERATE(0, 1);
  SimulatedJob job({.min_nodes = 1, .max_nodes = 3});
  const auto nodes = start(job, 3);
  nodes[signalled]->participant.member().leave(SIGUSR1, true, nodes[signalled]->clock());
  nodes[signalled]->pump();
  job.run_for(1s);
  for (const auto* node : nodes) CHECK(node->verdict.value().signal == SIGUSR1);
}

TEST_CASE("a voter that is found dead while it is still here does not stand in for one that is missing") {
  Tally tally(3 * kVotes);
  tally.add(1, "first", kVotes, ddp::kNever);
  tally.add(2, "second", kVotes, ddp::kNever);
  tally.mark_dead("second", kVotes);
  CHECK(tally.missing_votes() == kVotes);
}

TEST_CASE("a tally agrees with counting afresh") {
  ddp::test::Timeline chance(1);
  constexpr NodeId kVoters = 9;
  for (int round = 0; round < 100; ++round) {
    int total = kVotes * static_cast<int>(kVoters) + 1;
    Tally tally(total);
    std::map<NodeId, TimePoint> present;
    std::set<NodeId> dead;
    const auto votes_of = [](NodeId id) { return id == 0 ? kCastingVotes : kVotes; };
    for (int step = 0; step < 50; ++step) {
      const NodeId id = chance.below(kVoters);
      const TimePoint until(1s * chance.below(10));
      if (dead.contains(id)) continue;
      if (present.try_emplace(id, until).second) {
        tally.add(id, std::to_string(id), votes_of(id), until);
      } else if (!chance.one_in(3)) {
        tally.support(id, until);
        present[id] = std::max(present[id], until);
      } else {
        if (chance.one_in(4) && dead.insert(id).second) total -= votes_of(id);
        tally.remove(id, dead.contains(id));
        present.erase(id);
      }
      auto expected = TimePoint::min();
      for (const auto& candidate : present) {
        int votes = 0;
        for (const auto& [voter, end] : present) votes += end >= candidate.second ? votes_of(voter) : 0;
        if (2 * votes > total) expected = std::max(expected, candidate.second);
      }
      if (tally.majority_until() != expected) FAIL("round " << round << ", step " << step);
    }
  }
  SUCCEED();
}
