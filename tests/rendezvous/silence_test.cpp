// What silence, resets and suspensions do to a job, with the default times.

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "tests/simulation/faults.hpp"

namespace {

using namespace ddp::protocol;
using namespace std::chrono_literals;
using ddp::test::SimulatedJob;

std::vector<SimulatedJob::Node*> add_nodes(SimulatedJob& job, int count) {
  for (int index = 0; index < count; ++index) job.add(fmt::format("node{}", index));
  job.run_for(40s);
  return ddp::test::living(job);
}

void check_first_attempt_runs(const std::vector<SimulatedJob::Node*>& nodes) {
  for (const auto* node : nodes) CHECK((node->running && !node->paused && node->launches == 1));
}

bool has_said(const SimulatedJob::Node& node, std::string_view text) {
  return std::ranges::any_of(node.notices, [&](const auto& notice) { return ddp::contains(notice.second, text); });
}

}  // namespace

TEST_CASE("in the static form and a fixed srun step, a day of silence is reported and pauses nothing", "[slow]") {
  const bool is_static = GENERATE(false, true);
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .replaceable = is_static, .elective = !is_static});
  const auto nodes = add_nodes(job, 2);
  job.cut_off({nodes[1]});
  job.run_for(24h);
  check_first_attempt_runs(nodes);
  CHECK(has_said(*nodes[0], "node1 (pid 0) has been silent for 15 s"));
  CHECK(has_said(*nodes[1], "has been silent for 15 s; the workers go on"));
  job.network.heal_all();
  job.run_for(3s);
  CHECK(has_said(*nodes[0], "is back"));
}

TEST_CASE("a job of fixed size goes on within seconds after a stall, whoever was cut off", "[slow]") {
  const std::size_t victim = GENERATE(0, 2);
  SimulatedJob job({.min_nodes = 3, .max_nodes = 3});
  const auto nodes = add_nodes(job, 3);
  job.cut_off({nodes[victim]});
  job.run_for(9min);
  CHECK(nodes[2]->paused);
  job.network.heal_all();
  job.run_for(6s);
  check_first_attempt_runs(nodes);
}

TEST_CASE("an elastic job does not regroup when all its nodes lose each other", "[slow]") {
  const bool served = GENERATE(false, true);
  const std::uint64_t seed = GENERATE(range(0U, 5U));
  SimulatedJob job({.min_nodes = 2, .max_nodes = 4}, seed);
  job.network.longest_delay = 2ms;
  if (served) job.serve("head");
  const auto nodes = add_nodes(job, 4);
  ddp::test::stall_network(job, 30s + job.timeline.up_to(4min));
  job.run_for(6min);
  check_first_attempt_runs(nodes);
}

TEST_CASE("an elastic job does not regroup for one silent node while another has just fallen silent") {
  SimulatedJob job({.min_nodes = 4, .max_nodes = 5});
  const auto nodes = add_nodes(job, 5);
  job.cut_off({nodes[3]});
  job.run_for(5s);
  job.cut_off({nodes[4]});
  job.run_for(1min);
  job.network.heal_all();
  job.run_for(1min);
  check_first_attempt_runs(nodes);
}

TEST_CASE("a suspension of hours is nobody's silence") {
  const int min_nodes = GENERATE(1, 3);
  SimulatedJob job({.min_nodes = min_nodes, .max_nodes = 3});
  const auto nodes = add_nodes(job, 3);
  ddp::test::suspend_all(job, 5h);
  job.run_for(5h + 5s);
  check_first_attempt_runs(nodes);
  for (const auto* node : nodes) CHECK_FALSE(has_said(*node, "silent"));
}

TEST_CASE("paused workers are killed at the join timeout, and the job ends") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2});
  const auto nodes = add_nodes(job, 2);
  job.cut_off({nodes[1]});
  job.run_for(12min);
  CHECK_THAT(nodes[0]->verdict.value().reason, Catch::Contains("no node came to take its place"));
  CHECK(nodes[1]->verdict.value().exit_status == 1);
}

TEST_CASE("a silent node is given up once the other workers have failed") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .replaceable = false});
  const auto nodes = add_nodes(job, 2);
  job.cut_off({nodes[1]});
  job.run_for(2min);
  job.fail(*nodes[0], {.status = {.code = 1}, .blames_peer = true});
  CHECK_THAT(nodes[0]->verdict.value().reason, Catch::Contains("node1 (pid 0) was silent"));
}

TEST_CASE("an srun step with restarts left waits for a silent node, and then restarts") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2, .max_restarts = 1, .replaceable = false});
  const auto nodes = add_nodes(job, 2);
  job.cut_off({nodes[1]});
  job.run_for(2min);
  job.fail(*nodes[0], {.status = {.code = 1}, .blames_peer = true});
  job.run_for(5min);
  job.network.heal_all();
  job.run_for(10s);
  CHECK(nodes[1]->running.value().restarts == 1);
}

TEST_CASE("a program that has finished on the nodes in touch is not run again for one that never returns", "[slow]") {
  const std::size_t victim = GENERATE(0, 2);
  SimulatedJob job({.min_nodes = 1, .max_nodes = 3});
  const auto nodes = add_nodes(job, 3);
  job.cut_off({nodes[victim]});
  for (auto* node : nodes) job.finish(*node);
  job.run_for(1h);
  for (const auto* node : nodes) CHECK((node->launches == 1 && node->verdict.value().exit_status == 1));
}

TEST_CASE("a node does not leave for --exit-barrier-timeout before the coordinator has its outcome") {
  SimulatedJob job({.min_nodes = 1, .max_nodes = 2});
  job.habits.exit_barrier_timeout = 1s;
  const auto nodes = add_nodes(job, 2);
  job.cut_off({nodes[1]});
  job.finish(*nodes[1]);
  job.run_for(2s);
  REQUIRE_FALSE(nodes[1]->verdict);
  job.network.reset(*nodes[1], nodes[1]->participant.roles().leader_link().value());
  job.network.heal_all();
  job.run_for(3s);
  CHECK(nodes[1]->verdict.value().exit_status == 0);
  job.finish(*nodes[0]);
  CHECK(nodes[0]->verdict.value().exit_status == 0);
}

TEST_CASE("refused calls alone do not end an elastic job") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 3});
  const auto nodes = add_nodes(job, 3);
  const std::set<const ddp::test::Machine*> all = {&nodes[0]->machine, &nodes[1]->machine, &nodes[2]->machine};
  for (const auto* machine : all) {
    auto others = all;
    others.erase(machine);
    job.network.cut({{machine}, others, true});
  }
  job.run_for(5min);
  job.network.heal_all();
  job.run_for(10s);
  check_first_attempt_runs(nodes);
}

TEST_CASE("a silent node's replacement may have other arguments") {
  SimulatedJob job({.min_nodes = 2, .max_nodes = 2});
  const auto nodes = add_nodes(job, 2);
  job.cut_off({nodes[1]});
  job.run_for(2min);
  const auto& replacement = job.add("replacement", {.workload = {.arguments = 1}});
  job.run_for(5s);
  CHECK(replacement.running);
}

TEST_CASE("a second job is refused only if it has no id and would disturb one that runs") {
  using JobState = Workloads::JobState;
  const auto node = [](Workload workload, std::string role = {}) {
    return NodeInfo{.role = std::move(role), .workload = std::move(workload)};
  };
  Workloads job;
  job.add(node({"ann", "train.py"}));
  const auto outcome = [&](const NodeInfo& newcomer, JobState state) -> std::string {
    const auto mismatch = job.compare(newcomer, state);
    return !mismatch ? "joins" : mismatch->is_refused ? "refused" : "warned";
  };
  for (const Workload& other : {Workload{"bob", "train.py"}, Workload{"ann", "eval.py"}}) {
    CHECK(outcome(node(other), JobState::forming) == "warned");
    CHECK(outcome(node(other), JobState::running) == "refused");
    auto named = other;
    named.names_job = true;
    CHECK(outcome(node(named), JobState::full) == "warned");
  }
  CHECK(outcome(node({"", "train.py"}), JobState::full) == "joins");
  CHECK(outcome(node({"ann", "serve.py"}, "server"), JobState::running) == "joins");
  const auto own_arguments = node({"ann", "train.py", 0, 1});
  CHECK(outcome(own_arguments, JobState::running) == "joins");
  CHECK(outcome(own_arguments, JobState::full) == "refused");
  job.add(node({"ann", "train.py", 0, 2}));
  CHECK(outcome(own_arguments, JobState::full) == "joins");
}
