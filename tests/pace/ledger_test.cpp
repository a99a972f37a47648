#include <catch2/catch.hpp>

#include <numeric>
#include <random>

#include "launcher/events/run_record.hpp"

namespace ddp::launcher {
namespace {

const TimePoint kStart(1h);

void step_each_second(Ledger& ledger, int first, int last) {
  for (int second = first; second <= last; ++second) ledger.stepped(kStart + second * 1s);
}

TEST_CASE("a run's time goes to each of its uses") {
  Ledger ledger(kStart);
  ledger.waits_for_nodes(kStart + 1s);
  ledger.attempt_started(kStart + 5s);
  step_each_second(ledger, 10, 20);
  ledger.looked(false, kStart + 22s);  // Not overdue yet.
  ledger.looked(true, kStart + 30s);
  step_each_second(ledger, 32, 40);
  ledger.looked(false, kStart + 50s);
  ledger.workers_stopped(kStart + 60s);
  ledger.stepped(kStart + 61s);
  ledger.restarting();
  ledger.waits_for_nodes(kStart + 63s);
  ledger.attempt_started(kStart + 65s);
  step_each_second(ledger, 70, 80);
  ledger.workers_stopped(kStart + 81s);
  const auto totals = ledger.final_totals(Ledger::End::succeeded, kStart + 82s);
  CHECK(totals == Ledger::Totals{6s, 28s, 20s, 8s, 6s, 14s});
  CHECK(ledger_text(totals) ==
        "28 s training (34%), 6.0 s start-up, 20 s stalled, 8.0 s recovery, 6.0 s waiting for nodes, 14 s other");
}

TEST_CASE("silence after the last step was no stall if the job then succeeds") {
  Ledger ledger(kStart);
  step_each_second(ledger, 0, 10);
  ledger.looked(false, kStart + 20s);
  ledger.workers_stopped(kStart + 30s);
  CHECK(ledger.final_totals(Ledger::End::stopped, kStart + 30s)[Ledger::stalled] == 20s);
  CHECK(ledger.final_totals(Ledger::End::succeeded, kStart + 30s) == Ledger::Totals{0s, 10s, 0s, 0s, 0s, 20s});
}

TEST_CASE("saves and undone training are moved to their own uses, whenever that is learnt") {
  Ledger ledger(kStart);
  step_each_second(ledger, 0, 10);
  ledger.saved(kStart + 10s, kStart + 29s);  // Before the step that follows it.
  step_each_second(ledger, 30, 40);
  ledger.saved(kStart + 34s, kStart + 34500ms);
  ledger.workers_stopped(kStart + 40s);
  ledger.lose(kStart + 29s, kStart + 40s);
  CHECK(ledger_text(ledger.totals(kStart + 40s)) == "10 s training (25%), 20 s saving, 9.5 s lost, 1.0 s other");
}

TEST_CASE("slow steps, and steps that were not seen one by one, are training") {
  Ledger ledger(kStart);
  ledger.attempt_started(kStart);
  for (int step = 0; step <= 10; ++step) ledger.stepped(kStart + step * 45s);
  ledger.stepped(kStart + 1000s, true);
  CHECK(ledger.totals(kStart + 1000s)[Ledger::training] == 1000s);
}

TEST_CASE("the ledger adds up, whatever happens in whatever order") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
  Ledger ledger(kStart);
  auto now = kStart;
  for (int event = 0; event < 5000; ++event) {
    now += std::chrono::milliseconds(random() % 4000);
    switch (random() % 14) {
      case 0: ledger.waits_for_nodes(now + 3s); break;
      case 1: ledger.attempt_started(now); break;
      case 2: ledger.workers_stopped(now); break;
      case 3: ledger.restarting(); break;
      case 4: ledger.looked(random() % 2 == 0, now); break;
      case 5: ledger.saved(now - 5s, now - 1ms); break;
      case 6: ledger.lose(now - 20s, now); break;
      default: ledger.stepped(now - 1s);
    }
    const auto totals = ledger.totals(now);
    REQUIRE(std::reduce(totals.begin(), totals.end()) == now - kStart);
    REQUIRE(std::ranges::min(totals) >= Duration::zero());
  }
}

TEST_CASE("a timeline stays small, and loses no step") {
  RunFigures figures{.timeline = Timeline(kStart)};
  constexpr int kSteps = 20'000;
  for (int step = 1; step <= kSteps; ++step)
    figures.timeline.add({.host = "a\"b", .steps = {{step, 60, 15.0, 6}}}, kStart + step * 60s);
  const auto& cells = figures.timeline.rows().at(0).cells;
  CHECK(cells.size() <= Timeline::kMostColumns);
  CHECK(std::accumulate(cells.begin(), cells.end(), 0.0F, [](float sum, auto cell) { return sum + cell.steps; }) ==
        kSteps);
  const auto file = timeline_file(figures, kStart + kSteps * 60s, {});
  CHECK(file.size() < 4096);
  CHECK_THAT(file, Catch::Contains(R"("host":"a\"b","step_time":[60,)") && Catch::Contains(R"("waiting":[0.25,)"));
}

}  // namespace
}  // namespace ddp::launcher
