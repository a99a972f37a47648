#include <catch2/catch.hpp>
#include <csignal>

#include "rendezvous/protocol/codec.hpp"
#include "rendezvous/protocol/ranking.hpp"
#include "rendezvous/store/wire_format.hpp"
#include "tests/simulation/simulated_job.hpp"

using namespace ddp::protocol;
using namespace std::chrono_literals;
using Catch::Contains;
using ddp::Duration;
using ddp::test::SimulatedJob;

namespace {

const WorkerFailure kCrash = {.pid = 1, .status = {.code = 3}};

std::string names_in_rank_order(const std::vector<NodeInfo>& nodes, std::size_t survivors = 0) {
  std::string names;
  for (const auto index : rank_order(nodes, survivors)) names += nodes[index].name + " ";
  return names;
}

NodeInfo remote(const std::string& name, std::optional<int> rank = {}, std::optional<int> order = {}) {
  return {.name = name, .node_rank = rank, .scheduler_order = order, .dialled_address = "10.0.0.1"};
}

}  // namespace

TEST_CASE("ranks follow --node-rank, else the scheduler, else seniority, the host and names") {
  const NodeInfo host{.name = "zed"};
  CHECK(names_in_rank_order({remote("n66"), remote("n7"), host, remote("n007b")}) == "zed n7 n007b n66 ");
  CHECK(names_in_rank_order({remote("c"), remote("b"), remote("a"), host}, 2) == "c b zed a ");
  CHECK(names_in_rank_order({remote("a", {}, 1), remote("b", {}, 0)}) == "b a ");
  CHECK(names_in_rank_order({remote("a", 2, 0), remote("b", {}, 1), remote("c", 0, 2)}) == "c b a ");
}

TEST_CASE("two restarts are immediate, then the delay doubles up to its limit until an attempt lasts") {
  RestartPolicy policy(9, 3s);
  for (const Duration expected : {0ms, 0ms, 500ms, 1000ms, 2000ms, 3000ms, 3000ms}) CHECK(policy.spend(1s) == expected);
  CHECK(policy.spend(2min) == 0s);
  CHECK(policy.spend(1s) == 0s);
  CHECK_FALSE(policy.spend(2min));
}

TEST_CASE("a first round closes at the maximum, or a last call after the minimum") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 4});
  const auto& a = job.add("a");
  job.run_for(100s);
  job.add("b");
  job.run_for(29s);
  job.add("c");
  CHECK_FALSE(a.running);
  job.run_for(1s);
  CHECK(a.running.value().node_count == 3);
  job.add("d");
  CHECK(a.running.value().node_count == 4);
}

TEST_CASE("training goes on while newcomers gather") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 4});
  const auto& a = job.add("a");
  job.run_for(1min);
  job.add("b");
  job.run_for(20s);
  job.add("c");
  CHECK(a.running.value().attempt == 0);
  job.run_for(10s);
  CHECK(a.running.value().attempt == 1);
  CHECK(a.running.value().node_count == 3);
}

TEST_CASE("a wait is told after 3 s and then at growing intervals, until the join timeout") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .join_timeout = 60s, .expected_names = {"a", "b"}});
  const auto start = job.now();
  const auto& a = job.add("a", {.scheduler_order = 0});
  job.run_for(10min);
  std::vector<long> times;
  times.reserve(a.notices.size());
  for (const auto& notice : a.notices) times.push_back((notice.first - start) / 1s);
  CHECK(times == std::vector<long>{3, 9, 21, 45});
  CHECK_THAT(a.notices.front().second, Contains("1 of 2 nodes (here: a; missing: b)"));
  CHECK(a.verdict.value().exit_status == 1);
}

TEST_CASE("the root cause is the earliest failure that does not blame a peer, whenever it is reported") {
  SimulatedJob job({.min_nodes = 3, .max_nodes = 3});
  auto& a = job.add("a");
  auto& b = job.add("b");
  auto& c = job.add("c");
  b.slow_to_stop = c.slow_to_stop = true;
  job.fail(a, {.status = {.code = 1}, .blames_peer = true, .age = 9s});
  job.fail(b, {.status = {.code = 2}, .age = 1s});
  job.run_for(2s);
  const auto age = GENERATE(2500ms, 3500ms);
  job.fail(c, {.status = {.code = 3}, .age = age});
  for (const auto* node : {&a, &b, &c}) CHECK(node->verdict.value().exit_status == (age > 3s ? 3 : 2));
}

TEST_CASE("a failure after another node has finished restarts that node too", "[slow]") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .max_restarts = 1});
  auto& a = job.add("a");
  auto& b = job.add("b");
  job.finish(a);
  job.run_for(24h);
  CHECK_FALSE(a.verdict);
  job.fail(b, kCrash);
  CHECK(a.running.value().restarts == 1);
}

TEST_CASE("a lease lasts for the keep-alive time, and four times that if nobody could step in") {
  const int min_nodes = GENERATE(1, 2);
  const Duration lease = min_nodes == 2 ? 60s : 15s;
  SimulatedJob job({.min_nodes = min_nodes, .max_nodes = 2});
  const auto& a = job.add("a");
  auto& b = job.add("b");
  job.cut_off({&b});
  job.run_for(lease * 7 / 8);
  CHECK(a.running.value().attempt == 0);
  CHECK_FALSE(b.paused);
  CHECK(b.notices.empty() == (min_nodes == 1));
  job.run_for(lease / 8);
  CHECK(b.paused);
  CHECK(a.running.value().attempt == (min_nodes == 1 ? 1 : 0));
}

TEST_CASE("a silent node's rank can be claimed by its replacement, which waits for the lease to end") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2});
  job.add("a", {.node_rank = 0});
  job.cut_off({&job.add("b", {.node_rank = 1})});
  CHECK(job.add("early", {.node_rank = 1}).verdict.value().exit_status == 2);
  job.run_for(8s);
  const auto& replacement = job.add("c", {.node_rank = 1});
  CHECK_FALSE(replacement.running);
  job.run_for(52s);
  CHECK(replacement.running.value().node_rank == 1);
}

TEST_CASE("a node that keeps leaving is backed off and then excluded") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 2, .last_call = 0s});
  const auto& a = job.add("a");
  job.run_for(kTimeToHearFromPast);
  for (const Duration pause : {0s, 0s, 5s, 20s}) {
    auto& flaky = job.add("flaky");
    CHECK(flaky.running.has_value() == (pause == 0s));
    job.run_for(pause);
    REQUIRE(flaky.running);
    job.kill(flaky);
  }
  job.run_for(1h);
  CHECK_THAT(job.add("flaky").verdict.value().reason, Contains("excluded"));
  CHECK(job.add("sound").running);
  CHECK(a.running.value().restarts == 0);
}

TEST_CASE("a node that keeps failing first is benched while a spare waits, and in the end excluded") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .max_restarts = 100, .max_restart_delay = 0s});
  job.add("a");
  auto& sick = job.add("sick");
  for (int round = 0; round < 5; ++round) job.fail(sick, kCrash);
  REQUIRE(sick.running);  // Without a spare, nothing is held against it.

  auto* spare = &job.add("spare");
  job.fail(sick, kCrash);
  for (int round = 0; round < 3; ++round) {
    REQUIRE(sick.running);
    job.fail(sick, kCrash);
    REQUIRE(spare->running);
    job.run_for(1min);
    job.kill(*spare);
    spare = &job.add("spare" + std::to_string(round));
  }
  CHECK_THAT(sick.verdict.value().reason, Contains("excluded"));
}

TEST_CASE("one crash is one strike, however many launchers the machine had") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 5, .last_call = 0s});
  auto& a = job.add("a");
  const std::array launchers = {&job.add("b"), &job.add("b"), &job.add("b"), &job.add("b")};
  for (auto* node : launchers) node->slow_to_stop = true;
  for (auto* node : launchers) job.kill(*node);
  CHECK(job.add("b").running);
  CHECK(a.running.value().node_count == 2);
}

TEST_CASE("a final failure stays final when a node is lost during the stop") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 2, .max_restarts = 9});
  auto& a = job.add("a");
  auto& b = job.add("b");
  b.slow_to_stop = true;
  job.fail(a, {.status = {.code = 42}, .final_because = "listed"});
  job.kill(b);
  CHECK(a.verdict.value().exit_status == 42);
}

TEST_CASE("a leaving node that holds the store stays until every node's workers are gone") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 2});
  auto& host = job.add("host", {.node_rank = 1});
  auto& first = job.add("first", {.node_rank = 0});
  host.slow_to_stop = true;
  job.leave(first, SIGTERM);
  job.run_for(10s);
  CHECK_FALSE(first.verdict);
  job.fail(host, kCrash);
  CHECK(first.verdict.value().exit_status == 143);
  CHECK(host.running.value().restarts == 0);
}
TEST_CASE("a message with a number that its field cannot take is refused") {
  auto fraction =
      std::string(kFrameMagic) + ddp::store::encode(std::uint32_t{31}) + R"({"type":"leave","signal":1e300})";
  CHECK_THROWS_WITH(take_frame(fraction), "a malformed message");
  auto no_nodes = encode_frame(Join{.rules = {.max_nodes = 0}});
  CHECK_THROWS_WITH(take_frame(no_nodes), "impossible numbers");
}
