// Each rule for a hang, with a job that it must explain and a near miss that it must not.

#include <catch2/catch.hpp>

#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/monitor/rank_tracker.hpp"
#include "views.hpp"

using namespace ddp;
using namespace ddp::launcher;

namespace {

/// Changes a job of four ranks that all wait in one barrier. It is also given rank 2.
using Change = void (*)(JobView& job, RankView& rank);

bool is_hang_explained_by(const std::string& rule, Change change) {
  auto job = test::job_of(4);
  change(job, job.nodes[0].ranks[2]);
  return std::ranges::count(explain_hang(job, {}).findings, rule, &Finding::rule) != 0;
}

void unchanged(JobView&, RankView&) {}
void elsewhere(JobView&, RankView& rank) { rank.waiting_in.clear(); }
void busy_elsewhere(JobView&, RankView& rank) { rank.working = true; }
void none_waits(JobView& job, RankView&) {
  for (auto& each : job.nodes[0].ranks) each.waiting_in.clear();
}
void none_waits_and_one_is_busy(JobView& job, RankView& rank) {
  none_waits(job, rank);
  rank.working = true;
}
void record(JobView& job, const std::string& call) {
  for (auto& each : job.nodes[0].ranks) each.recorder["default_pg"] = call + (each.rank == 2 ? " [5]" : " [4]");
}

template <RankState State>
void in(JobView&, RankView& rank) {
  rank.state = State;
}
template <Blocker What>
void blocked(JobView&, RankView& rank) {
  rank.blocker = What;
}

RankState state_in(const std::string& file, const std::string& function) {
  RankView view;
  locate({.python = PythonAnswer{.stack = {{file, 1, function}}}}, view);
  return view.state;
}

}  // namespace

TEST_CASE("every rule for a hang explains its job, and not a near miss") {
  const std::vector<std::tuple<std::string, Change, Change>> cases = {
      {"debugger", in<RankState::debugger>, blocked<Blocker::terminal>},
      {"stopped", in<RankState::stopped>, in<RankState::blocked>},
      {"uninterruptible", in<RankState::blocked>, in<RankState::stopped>},
      {"raised", in<RankState::raised>, [](JobView&, RankView& rank) { rank.handling = "KeyError"; }},
      {"output_blocked", [](JobView& job, RankView&) { job.nodes[0].output_blocked = true; }, unchanged},
      {"prompt", blocked<Blocker::input>, blocked<Blocker::child>},
      {"lock_file", blocked<Blocker::lock>, blocked<Blocker::input>},
      {"nested_launcher", blocked<Blocker::launcher>,
       [](JobView& job, RankView& rank) {
         rank.blocker = Blocker::launcher;
         job.world_size = 1;
       }},
      {"error_in_progress", [](JobView&, RankView& rank) { rank.handling = "KeyError"; }, elsewhere},
      {"earlier_error", [](JobView&, RankView& rank) { rank.exception = "KeyError"; },
       [](JobView&, RankView& rank) {
         rank.exception = "KeyError";
         rank.working = true;
       }},
      {"shm_full", [](JobView&, RankView& rank) { rank.exception = "unable to allocate shared memory"; },
       [](JobView&, RankView& rank) { rank.exception = "OSError: No space left on device: 'log'"; }},
      {"awaited", elsewhere, busy_elsewhere},
      {"awaited_busy", busy_elsewhere, elsewhere},
      {"quiet", none_waits_and_one_is_busy, none_waits},
      {"idle", none_waits, none_waits_and_one_is_busy},
      {"all_waiting", unchanged, elsewhere},
      {"different_calls", [](JobView&, RankView& rank) { rank.waiting_in = "recv"; },
       [](JobView&, RankView& rank) { rank.place = "another line"; }},
      {"different_sizes", [](JobView& job, RankView&) { record(job, "in #3 all_reduce"); },
       [](JobView& job, RankView&) { record(job, "in #3 all_to_all"); }},
      {"early_exit", in<RankState::exited>,
       [](JobView& job, RankView& rank) {
         none_waits(job, rank);
         rank.state = RankState::exited;
       }},
      {"never_connected",
       [](JobView&, RankView& rank) {
         rank.waiting_in.clear();
         rank.joined = false;
       },
       elsewhere},
      {"own_world_size", [](JobView&, RankView& rank) { rank.joining["world_size"] = "8"; },
       [](JobView&, RankView& rank) { rank.joining["world_size"] = "4"; }},
      {"own_rank",
       [](JobView& job, RankView& rank) { rank.joining["rank"] = job.nodes[0].ranks[0].joining["rank"] = "0"; },
       [](JobView& job, RankView& rank) { rank.joining["rank"] = job.nodes[0].ranks[0].joining["rank"] = "-1"; }},
      {"own_address",
       [](JobView&, RankView& rank) {
         rank.joining = {{"hostname", "h"}, {"port", "1"}};
         rank.joined = false;
       },
       [](JobView&, RankView& rank) { rank.joining = {{"hostname", "h"}, {"port", "1"}}; }},
      {"own_workers", [](JobView&, RankView& rank) { rank.spawned = true; },
       [](JobView&, RankView& rank) {
         rank.spawned = true;
         rank.waiting_in.clear();
       }},
  };
  for (const auto& [rule, hit, near_miss] : cases) {
    CAPTURE(rule);
    CHECK(is_hang_explained_by(rule, hit));
    CHECK_FALSE(is_hang_explained_by(rule, near_miss));
  }
}

TEST_CASE("a debugger is known by its own file") {
  CHECK(state_in("/usr/lib/python3.12/pdb.py", "interaction") == RankState::debugger);
  CHECK(state_in("/env/site-packages/pudb/debugger.py", "interaction") == RankState::debugger);
  CHECK(state_in("/home/me/imdb/model.py", "interaction") != RankState::debugger);
  CHECK(state_in("/home/me/proteins/pdb.py", "interaction") != RankState::debugger);
}

TEST_CASE("output is progress unless a look shows that the main thread did not write it") {
  const TimePoint start(1h);
  RankTracker rank({}, start);
  rank.started(7);
  RankSample sample{.pid = 7, .python = PythonAnswer{.stack = {{"train.py", 1, "main"}}}, .written = 100};
  rank.sampled(sample, Depth::pulse, start + 1s);
  rank.wrote(Stream::out, "ddp: epoch 2\n", start + 2s);
  CHECK(rank.may_have_progressed_at() == start + 2s);
  const bool by_main_thread = GENERATE(true, false);
  sample.written = by_main_thread ? 113 : 100;
  rank.sampled(sample, Depth::pulse, start + 3s);
  CHECK(rank.may_have_progressed_at() == (by_main_thread ? start + 2s : start));
}

TEST_CASE("a rank's last record stands while Python shuts down, and when it is read after the exit") {
  const TimePoint now{100s};
  RankTracker rank({}, now);
  rank.started(7);
  const bool has_exited = GENERATE(false, true);
  if (has_exited) rank.exited(1, now);
  rank.noted({7, "recorder", {"default_pg", "after #4 all_reduce [800]"}});
  rank.sampled({.pid = 7, .python = PythonAnswer{.exiting = true}}, Depth::full, now);
  CHECK(rank.view(Depth::full, now).recorder["default_pg"] == "after #4 all_reduce [800]");
}
