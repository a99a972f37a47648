#include <catch2/catch.hpp>

#include <functional>
#include <random>

#include "launcher/pace/slow_rank.hpp"
#include "launcher/status/profile_report.hpp"

namespace ddp::launcher {
namespace {

using Catch::Contains;
using OwnTime = std::function<double(int rank, int step)>;

/// Every rank waits until the last has done its own work.
Pace train(int ranks, int steps, const OwnTime& own_time, double loading = 0) {
  Pace pace(ranks);
  for (int step = 1; step <= steps; ++step) {
    std::vector<double> own(static_cast<std::size_t>(ranks));
    for (int rank = 0; double& seconds : own) {
      seconds = own_time(rank, step);
      ++rank;
    }
    const double whole = std::ranges::max(own) + 0.005;
    for (int rank = 0; const double seconds : own) {
      pace.add({.rank = rank, .steps = {{step, whole, whole - seconds, loading}}});
      ++rank;
    }
  }
  return pace;
}

std::string rule_of(const Pace& pace) {
  return pace.lag() ? "slow_rank" : pace.pattern().value_or(protocol::Finding()).rule;
}

TEST_CASE("a rank that adds a fifth is found in 40 steps, with its cost") {
  const auto own_time = [](int rank, int) { return rank == 5 ? 0.12 : 0.1; };
  CHECK(!train(8, 39, own_time).lag());
  const auto lag = train(8, 40, own_time).lag().value_or(Lag());
  CHECK(lag.ranks == std::vector{5});
  CHECK(lag.share() == Approx(0.02 / 0.125));
}

TEST_CASE("a large lag in slow steps needs fewer, and half of the ranks can lag together") {
  const auto lag = train(4, 12, [](int rank, int) { return rank >= 2 ? 0.5 : 0.05; }).lag().value_or(Lag());
  CHECK(lag.ranks == std::vector{2, 3});
}

TEST_CASE("a quick rank does not hide a slow one") {
  const auto own_time = [](int rank, int) { return rank == 5 ? 0.12 : rank == 0 ? 0.01 : 0.1; };
  CHECK(train(8, 40, own_time).lag().value_or(Lag()).ranks == std::vector{5});
}

TEST_CASE("near misses are no lag") {
  CHECK(rule_of(train(4, 99, [](int rank, int) { return rank == 1 ? 0.105 : 0.1; })).empty());
  CHECK(rule_of(train(4, 99, [](int rank, int) { return rank == 1 ? 0.002 : 0.001; })).empty());
  CHECK(rule_of(train(4, 99, [](int rank, int) { return rank == 1 ? 0.05 : 0.1; })).empty());
  CHECK(rule_of(train(4, 99, [](int rank, int step) { return rank == 0 && step == 80 ? 9 : 0.1; })).empty());
  CHECK(rule_of(train(4, 99, [](int rank, int step) { return rank == 1 && step < 50 ? 0.13 : 0.1; })).empty());
  CHECK(rule_of(train(1, 99, [](int, int) { return 0.1; }, 0.01)).empty());
}

TEST_CASE("the other patterns are told apart") {
  CHECK(rule_of(train(4, 99, [](int rank, int step) { return rank == step % 4 ? 0.14 : 0.1; })) == "uneven_steps");
  CHECK(rule_of(train(4, 99, [](int, int) { return 0.1; }, 0.06)) == "slow_loaders");
  const auto saving = train(4, 1100, [](int rank, int step) { return rank == 0 && step % 500 == 0 ? 10.1 : 0.1; });
  CHECK_THAT(saving.pattern().value_or(protocol::Finding()).cause,
             Contains("rank 0 holds the others up about every 500 steps, which costs 16%"));
}

TEST_CASE("ranks whose steps vary alike never lag") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    std::lognormal_distribution<double> seconds(-2, 0.05 * (seed % 10));
    CHECK(!train(2 + static_cast<int>(seed % 3), 40, [&](int, int) { return seconds(random); }).lag());
  }
}

TEST_CASE("nothing is judged while a rank is missing, or has no waits") {
  Pace pace(3);
  for (int step = 1; step < 2000; ++step) {
    pace.add({.rank = 0, .steps = {{step, 0.1, 0.05}}});
    pace.add({.rank = 1, .steps = {{step, 0.1, 0.0}}});
    pace.add({.rank = 2, .steps = {{step, 0.1, std::nullopt}}});
    pace.add({.rank = -1, .steps = {{step, 0.1, 0.0}}});
  }
  CHECK(pace.rounds() == 0);
}

TEST_CASE("a step is handed on once, and only when the GPU has measured it") {
  const TimePoint start(1h);
  StepSample clock{.latest = {{1, start, 1ms}, {2, start + 1s, 2ms}, {3, start + 3s}}};
  StepHistory history;
  history.clocked(clock);
  CHECK(history.take_new(start + 3s).steps.size() == 1);
  CHECK(history.take_new(start + 3s).steps.empty());
  clock.latest.back().waited = 1s;
  history.clocked(clock);
  const auto news = history.take_new(start + 4s);
  REQUIRE(news.steps.size() == 1);
  CHECK((news.steps[0].seconds == 2 && news.steps[0].waited == 1 && news.age == 1));
}

/// Rank 1 lags by a fifth.
struct TwoRanks {
  SlowRank explain() const { return explain_lag({{1}, 0.02, 0.1, 40, 40}, profile()); }

  Profile profile() const {
    attach_samples(samples, job.nodes[0]);
    Profile taken;
    taken.add(job);
    return taken;
  }

  const Frame forward{"/home/me/train.py", 7, "main"};
  std::vector<RankSample> samples = {{.stacks = {{{forward}, 0.8}, {{forward}, 0.2, true}}, .cpu = {0.8, 0, "0-7"}},
                                     {.stacks = {{{forward}, 0.8}, {{forward}, 0.2, true}}, .cpu = {0.8, 0, "0-7"}}};
  mutable JobView job{.nodes = {{.ranks = {{.rank = 0, .host = "a"}, {.rank = 1, .host = "a"}}}}};
};

TEST_CASE_METHOD(TwoRanks, "a lag is put down to the line that only the slow rank is at") {
  CHECK(explain().is_vague);
  samples[1].stacks[1] = {{{"/usr/lib/python3/json.py", 1, "dump"}, {"/home/me/data.py", 3, "lo\x1bg"}}, 0.2};
  CHECK_THAT(explain().finding.cause, Contains("rank 1 (a) keeps") && Contains("20%") && Contains("at data.py:3"));
  CHECK(explain().lies_in_rank);
  CHECK_THAT(profile_text(profile()), Contains("between ranks:\n  data.py:3 in lo?g\n      20% on rank 1, against 0%"));
}

TEST_CASE_METHOD(TwoRanks, "shared CPUs are the rank's own matter only if it is bound to them") {
  samples[1].cpu.queued = 0.2;
  CHECK_THAT(explain().finding.cause, Contains("its CPUs (0-7) are shared"));
  CHECK(!explain().lies_in_rank);
  samples[1].cpu.allowed = "3";
  CHECK(explain().lies_in_rank);
  samples[0].cpu.running = 0.6;
  CHECK_THAT(explain().finding.cause, !Contains("shared"));
}

TEST_CASE_METHOD(TwoRanks, "a throttled GPU is a cause only if the others are not") {
  job.nodes[0].ranks[1].gpu_throttled = "heat";
  CHECK_THAT(explain().finding.cause, Contains("throttled by heat"));
  job.nodes[0].ranks[0].gpu_throttled = "heat";
  CHECK_THAT(explain().finding.cause, !Contains("throttled"));
}

}  // namespace
}  // namespace ddp::launcher
