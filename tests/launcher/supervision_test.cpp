// When workers get which signal, and how the end of their stderr is read.

#include <catch2/catch.hpp>
#include <csignal>

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "launcher/agent/supervisor.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"

using namespace ddp::launcher;
using namespace std::chrono_literals;
using Fate = Supervisor::Fate;

namespace {

constexpr ddp::protocol::Stop kAfterFailure = {.signal = SIGTERM, .after_failure = true};

struct ThreeWorkers {
  explicit ThreeWorkers(ddp::Duration broadcast_window = {}) : supervisor(3, {30s, broadcast_window}) {}

  /// What it does in that time.
  std::string during(ddp::Duration time) {
    for (const auto end = now + time; now < end; collect()) {
      now = std::clamp(supervisor.next_deadline(), now, end);
      supervisor.advance(now);
    }
    return ddp::join(std::exchange(done, {}), ", ");
  }

  void collect() {
    for (const auto& action : supervisor.take_actions()) {
      done.push_back(std::visit(
          ddp::Overloaded{
              [](const Packet& order) {
                if (order.type == Packet::Type::sweep) return std::string("sweep");
                return fmt::format("{} to {}", ddp::signal_name(order.value),
                                   order.type == Packet::Type::signal_all ? "all" : std::to_string(order.worker));
              },
              [](const Supervisor::ReportStragglers&) { return std::string("report"); },
              [](const Supervisor::ReportChildren&) { return std::string("name children"); },
              [](const Supervisor::Finish& end) { return std::string(end.survivors ? "give up" : "finish"); },
          },
          action));
    }
  }

  ddp::TimePoint now = ddp::TimePoint(1h);
  Supervisor supervisor;
  std::vector<std::string> done;
};

}  // namespace

TEST_CASE_METHOD(ThreeWorkers, "a stop goes to the ranks, then to what they left, then kills, then gives up") {
  CHECK(supervisor.worker_ended(0, {.code = 1}, now));
  supervisor.stop(kAfterFailure, {}, now);
  supervisor.all_gone(now);  // Old news, since ranks still run.
  CHECK(during(10s) == "SIGTERM to 1, SIGTERM to 2, report");
  supervisor.stop({.signal = SIGINT}, {}, now);
  CHECK_FALSE(supervisor.worker_ended(1, {.signal = SIGTERM}, now));
  CHECK(during(1s).empty());
  supervisor.worker_ended(2, {.signal = SIGSEGV}, now);
  CHECK(during(18s) == "sweep");
  CHECK(during(2s) == "SIGKILL to all");
  CHECK(during(1h) == "give up");
  CHECK(supervisor.fate(0) == Fate::failed);
  CHECK(supervisor.fate(1) == Fate::stopped);
  CHECK(supervisor.fate(2) == Fate::failed_to_stop);
}

TEST_CASE_METHOD(ThreeWorkers, "a rank that has just raised gets a moment to exit with its own status") {
  supervisor.stop(kAfterFailure, {1, 2}, now);
  CHECK(during(1s) == "SIGTERM to 0");
  supervisor.worker_ended(1, {.code = 143}, now);
  CHECK(during(1s) == "SIGTERM to 2");
  CHECK(supervisor.fate(1) == Fate::failed);
}

TEST_CASE_METHOD(ThreeWorkers, "after a mere report of a lost peer, the others get time to show the cause") {
  supervisor.worker_ended(0, {.code = 1}, now);
  supervisor.stop(ddp::protocol::Stop::for_failure(true), {}, now);
  CHECK(during(2s).empty());
  SECTION("and are stopped as soon as one does") {
    CHECK(supervisor.worker_ended(1, {.code = 1}, now));
    supervisor.stop(kAfterFailure, {}, now);
    CHECK(during(1min) == "SIGTERM to 2, report, SIGKILL to all, give up");
  }
  SECTION("but not for ever") {
    CHECK(during(3s) == "report, SIGTERM to 1, SIGTERM to 2");
    supervisor.stop(kAfterFailure, {}, now);
    CHECK(during(1s).empty());
  }
}

TEST_CASE("a stranger's SIGTERM to a worker leaves time for the launcher's to arrive") {
  const int signal = GENERATE(SIGTERM, SIGSEGV);
  const ddp::TimePoint now;
  Supervisor supervisor(1, {.grace = 30s, .shutdown_window = 300ms});
  supervisor.worker_ended(0, {.signal = signal}, now);
  supervisor.all_gone(now);
  CHECK(supervisor.next_deadline() == now + (signal == SIGTERM ? 300ms : 0ms));
}

TEST_CASE("a signal that SLURM sent to every process is not sent again, whoever hears of it first") {
  ThreeWorkers workers(300ms);
  auto& supervisor = workers.supervisor;
  supervisor.forward(SIGUSR1, workers.now);
  CHECK(workers.during(100ms).empty());
  supervisor.keeper_signalled(SIGUSR1, workers.now);
  CHECK(workers.during(10s).empty());
  supervisor.forward(SIGUSR1, workers.now);
  CHECK(workers.during(10s) == "SIGUSR1 to 0, SIGUSR1 to 1, SIGUSR1 to 2");

  // Workers that save and exit before the launcher has its own copy have not finished the job.
  for (const int worker : {0, 1, 2}) supervisor.worker_ended(worker, {}, workers.now);
  supervisor.all_gone(workers.now);
  CHECK(workers.during(50ms).empty());
  supervisor.keeper_signalled(SIGUSR1, workers.now);
  supervisor.stop({.signal = SIGUSR1}, {}, workers.now);
  CHECK(workers.during(1s) == "finish");
  CHECK(supervisor.fate(0) == Fate::stopped);
}

TEST_CASE("an excerpt keeps what a person would read") {
  CHECK(excerpt("10%\r20%\r\x1b[1;31mboom\x1b[0m\r\n\n") == "boom");
  CHECK(excerpt(
            "earlier\n[rank2]: Traceback (most recent call last):\n[rank2]:   f()\n[rank2]:   ~^^\n[rank2]: Oops\n") ==
        "Traceback (most recent call last):\n  f()\nOops");
  CHECK(excerpt(std::string(399, 'x') + "é and more") == std::string(399, 'x') + "...");

  std::string with_backtrace = "Traceback (most recent call last):\n  f()\nRuntimeError: the cause\n";
  for (int frame = 0; frame < 40; ++frame) with_backtrace += fmt::format("frame #{}\n", frame);
  CHECK_THAT(excerpt(with_backtrace), Catch::Contains("RuntimeError: the cause") && Catch::Contains("...\nframe #36"));
}

TEST_CASE("only a fresh and final traceback dates a failure") {
  const ddp::TimePoint start;
  StderrTail words;
  words.append("Traceback (most rec", start);
  words.append("ent call last):\n  f()\nOops\n", start + 1s);
  CHECK(words.raised_at(start + 2s) == start + 1s);
  CHECK_FALSE(words.raised_at(start + 1min));
  StderrTail later = words;
  later.append("a handled error does not date this\n", start + 5s);
  CHECK_FALSE(later.raised_at(start + 5s));
  for (int line = 0; line < 20'000; ++line) words.append("it went on\n", start + 2s);
  CHECK_FALSE(words.raised_at(start + 2s));
  CHECK(words.size() < 100'000);
}

TEST_CASE("what the ranks left gets its time, and then the whole grace period") {
  ThreeWorkers workers;
  workers.supervisor = Supervisor(1, {.grace = 30s, .wait_for_children = 10min});
  workers.supervisor.worker_ended(0, {}, workers.now);
  CHECK(workers.during(9min) == "name children");
  SECTION("if nothing stops the job") {
    CHECK(workers.during(1min + 29s) == "sweep, report");
    CHECK(workers.during(2s) == "SIGKILL to all");
  }
  SECTION("but a stop keeps to its own limit") {
    workers.supervisor.stop({.signal = SIGTERM}, {}, workers.now);
    CHECK(workers.during(14s) == "report");
    CHECK(workers.during(17s) == "sweep, SIGKILL to all");
  }
}
