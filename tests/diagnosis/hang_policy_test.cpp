#include "launcher/diagnosis/hang_policy.hpp"

#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "views.hpp"

using namespace ddp;
using namespace ddp::launcher;
using namespace std::chrono_literals;

namespace {

/// Drives a policy as the HangDetector does, on a simulated clock.
struct Watched {
  explicit Watched(HangLimits limits = {}) : policy(limits, 2, {}) {}

  /// What was said, with the second at which it was.
  std::string run_for(Duration length) {
    std::vector<std::string> said;
    for (const auto end = now + length; policy.next_check() <= end;) {
      now = std::max(now, policy.next_check());
      if (is_busy_here) progress_here = now;
      if (is_busy_elsewhere) progress_elsewhere = now;
      if (policy.take_recovery()) said.emplace_back("recovered");
      if (!policy.check({progress_here}, now)) continue;
      ++looks;
      for (auto& node : job.nodes)
        node.quiet_for = to_seconds(now - (node.node_rank == 0 ? progress_here : progress_elsewhere));
      const auto concern = policy.judge(job, now);
      if (!concern) continue;
      policy.reported(*concern, job, now);
      said.push_back(
          fmt::format("{} at {}", concern->fatal ? "fatal" : "warning", format_duration(now.time_since_epoch())));
      if (concern->fatal) break;
    }
    return join(said, ", ");
  }

  RankView& rank_9() { return job.nodes[1].ranks[1]; }

  HangPolicy policy;
  JobView job = test::job_of(16);
  TimePoint now, progress_here, progress_elsewhere;
  bool is_busy_here = false;
  bool is_busy_elsewhere = false;
  int looks = 0;
};

}  // namespace

TEST_CASE("by default a quiet job is told of once and never killed, and the next time takes twice as long") {
  Watched watched;
  CHECK(watched.run_for(24h) == "warning at 120 s");
  watched.is_busy_here = true;
  CHECK(watched.run_for(20s) == "recovered");
  watched.is_busy_here = false;
  CHECK(watched.run_for(230s).empty());
  CHECK_THAT(watched.run_for(20s), Catch::StartsWith("warning"));
}

TEST_CASE("progress here means that nobody is asked, and progress anywhere that nothing is said") {
  Watched watched({.timeout = 30s});
  watched.is_busy_here = true;
  CHECK(watched.run_for(1h).empty());
  CHECK(watched.looks == 0);
  watched.is_busy_here = false;
  watched.is_busy_elsewhere = true;
  CHECK(watched.run_for(1h).empty());
}

TEST_CASE("the timeout starts afresh after whatever makes silence innocent") {
  Watched watched({.warning = {}, .timeout = 60s});
  const auto whole = watched.job;
  SECTION("a debugger") { watched.rank_9().state = RankState::debugger; }
  SECTION("a console that takes nothing") { watched.job.nodes[1].output_blocked = true; }
  SECTION("a node that does not answer") { watched.job.nodes.pop_back(); }
  SECTION("the launcher's own suspension") { watched.now += 1h - 30s; }
  CHECK(watched.run_for(TimePoint(1h) - watched.now).empty());
  watched.job = whole;
  CHECK(watched.run_for(20s).empty());
  CHECK_THAT(watched.run_for(60s), Catch::StartsWith("fatal"));
}

TEST_CASE("a rank that is out of action is found although the others print") {
  Watched watched({.timeout = 60s});
  watched.is_busy_here = true;
  watched.rank_9().state = GENERATE(RankState::stopped, RankState::raised);
  watched.policy.alert();
  watched.rank_9().still_for = 9;
  CHECK(watched.run_for(10s).empty());
  watched.rank_9().still_for = 10;
  CHECK(watched.run_for(50s) == "warning at 12.5 s");
  watched.rank_9().still_for = 60;
  CHECK_THAT(watched.run_for(10s), Catch::StartsWith("fatal"));
}

TEST_CASE(
    "ranks that wait for one that is merely slow are no news before the warning, unlike for one that never came") {
  Watched watched;
  for (auto& rank : watched.job.nodes[0].ranks) rank.still_for = 10;
  watched.rank_9().waiting_in.clear();
  CHECK(watched.run_for(30s).empty());
  watched.rank_9().joined = false;
  CHECK(watched.run_for(60s) == "warning at 32.5 s");
}

TEST_CASE("ranks that wait in one collective are told of once, whatever progress others seem to make") {
  Watched watched;
  watched.is_busy_elsewhere = true;
  watched.rank_9().waiting_in.clear();
  watched.job.nodes[0].ranks[0].still_for = 119;
  CHECK(watched.run_for(100s).empty());
  watched.job.nodes[0].ranks[0].still_for = 120;
  CHECK(watched.run_for(1h) == "warning at 110 s");
  watched.job.nodes[0].ranks[0].still_for = 0;
  CHECK(watched.run_for(30s) == "recovered");
}

TEST_CASE("a rank that computes is spared by --hang-timeout, but not by --step-timeout") {
  Watched watched({.warning = {}, .timeout = 60s, .step_timeout = 600s});
  watched.rank_9().working = true;
  CHECK(watched.run_for(1h).empty());
  watched.job.nodes[1].stepless_for = 599;
  CHECK(watched.run_for(10s).empty());
  watched.job.nodes[1].stepless_for = 700;
  CHECK_THAT(watched.run_for(10s), Catch::StartsWith("fatal"));
}
