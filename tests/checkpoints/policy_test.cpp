#include <catch2/catch.hpp>

#include "launcher/checkpoints/resume_policy.hpp"
#include "launcher/checkpoints/save_forecast.hpp"
#include "launcher/checkpoints/save_history.hpp"
#include "launcher/checkpoints/write_watch.hpp"
#include "launcher/scheduler/slurm.hpp"

namespace ddp::launcher {
namespace {

using Words = std::vector<std::string>;

const TimePoint kStart(1h);
constexpr std::uint64_t kMegabyte = 1'000'000;

TEST_CASE("a pattern is cut before its first wildcard") {
  const auto pattern = CheckpointPattern::parse("runs/a/step-*/model/");
  CHECK(pattern.folder == "runs/a/");
  CHECK(pattern.checkpoint_of("step-5/model/shard") == "step-5/model");
  CHECK_FALSE(pattern.checkpoint_of("step-5/notes"));
  CHECK(CheckpointPattern::parse("ckpt.pt").names == "ckpt.pt");
  CHECK_FALSE(CheckpointPattern::parse("*").checkpoint_of(".ddplaunch-0/lock"));
  for (const char* bad : {"/", ".", "out/..", "**/a.pt", "step-{n}.pt"}) CHECK_THROWS(CheckpointPattern::parse(bad));
}

TEST_CASE("a checkpoint's path stays one word, whatever it holds") {
  const CheckpointSpec spec{.resume_with = split_words(R"(--from=${checkpoint}  'a b' c\ d "" )")};
  CHECK(spec.resume_arguments("x ${checkpoint}'") == Words{"--from=x ${checkpoint}'", "a b", "c d", ""});
  CHECK_THROWS(split_words("'open"));
}

TEST_CASE("two failures in a row before a step pass a checkpoint over") {
  const std::vector<JudgedCheckpoint> all = {{{.name = "1"}, CheckpointState::complete},
                                             {{.name = "2"}, CheckpointState::complete},
                                             {{.name = "3"}, CheckpointState::unknown}};
  ResumePolicy policy;
  const auto attempt = [&](bool steps) {
    const auto best = policy.rank(all).front();
    policy.started_from(&best);
    if (steps) policy.stepped();
    policy.failed();
    return best.name;
  };
  Words tried;
  for (const bool steps : {false, true, false, false, false, false, false}) tried.push_back(attempt(steps));
  CHECK(tried == Words{"2", "2", "2", "2", "1", "1", "2"});
}

struct Stop {
  bool holds(std::vector<OpenFile> files, Duration later = 10ms, std::set<int> living = {0}) {
    now += later;
    watch.looked({std::move(files), std::move(living)}, {std::exchange(newly_due, {}), stepped, in_same_save}, now);
    return !watch.writers(now).empty();
  }

  WriteWatch watch;
  TimePoint now = kStart;
  std::set<int> newly_due = {0};
  std::set<int> stepped;
  std::set<int> in_same_save = {0};
};

TEST_CASE_METHOD(Stop, "no log holds a stop up") {
  CHECK_FALSE(holds({{.path = "/a/train.log", .bytes = 4000},
                     {.path = "/a/events.out.tfevents.1", .bytes = kMegabyte, .unchanged_for = 1s},
                     {.path = "/a/samples.bin", .bytes = kMegabyte, .appends = true},
                     {.path = "/a/checkpoints/losses", .bytes = 100},
                     {.path = "/a/cache.bin", .bytes = kMegabyte, .unchanged_for = 1min}}));
}

TEST_CASE_METHOD(Stop, "a large log that is being written holds it up for a moment at most") {
  holds({{.path = "/a/train.log", .bytes = kMegabyte}});
  CHECK_FALSE(holds({{.path = "/a/train.log", .bytes = kMegabyte + 5000}}, 60ms));
  CHECK(watch.unfinished().empty());
}

TEST_CASE_METHOD(Stop, "so does a log with a checkpoint's name, if the training goes on") {
  holds({{.path = "/a/checkpoint-scores", .bytes = 100}});
  stepped = {0};
  CHECK_FALSE(holds({{.path = "/a/checkpoint-scores", .bytes = 300}}, 1100ms));
}

TEST_CASE_METHOD(Stop, "a save holds a stop up through its pauses and its next file") {
  CHECK(holds({{.path = "/a/model.pt"}}));
  CHECK(holds({{.path = "/a/model.pt"}}, 10s));
  CHECK(holds({}));
  CHECK(holds({{.path = "/a/optimizer.pt"}}, 100ms));
  CHECK(watch.finished() == std::set<std::string>{"/a/model.pt"});
  CHECK_FALSE(holds({}, 1s, {}));
  CHECK(watch.unfinished() == std::map<std::string, int>{{"/a/optimizer.pt", 0}});
}

TEST_CASE_METHOD(Stop, "the next save, or files without end, do not hold it up") {
  holds({{.path = "/a/0.pt"}});
  if (GENERATE(true, false)) in_same_save.clear();
  int files = 1;
  while (files < 1000 && holds({{.path = fmt::format("/a/{}.pt", files)}}, 100ms)) ++files;
  CHECK(files < (in_same_save.empty() ? 5 : 40));
}

TEST_CASE("a restart has begun again only if nothing shows that it has resumed") {
  using enum FirstStep::OptimizerState;
  SaveHistory history(kStart);
  const auto began_again = [&](const FirstStep& step) {
    return !history.began_again(step, false, kStart + 1h).empty();
  };
  CHECK_FALSE(began_again({fresh}));
  CHECK(history.began_again(1).empty());
  history.attempt_ended(500);
  CHECK(began_again({fresh}));
  CHECK_FALSE(began_again({none}));
  CHECK_FALSE(began_again({fresh, 2h}));
  CHECK_FALSE(history.began_again(1).empty());
  CHECK(history.began_again(401).empty());
  history.saved("ckpt.pt");
  history.attempt_ended(500);
  CHECK(began_again({none}));
  CHECK(began_again({fresh, 2h}));
  CHECK_FALSE(began_again({fresh, 1min}));
  CHECK_FALSE(began_again({loaded}));
}

TEST_CASE("the next checkpoint is expected after the longest of the latest intervals") {
  SaveForecast forecast(kStart);
  forecast.saved(kStart + 10min);
  forecast.saved(kStart + 15min);
  CHECK(forecast.next_fits_before(kStart + 27min));
  CHECK_FALSE(forecast.next_fits_before(kStart + 26min));
}

TEST_CASE("squeue's time left") {
  CHECK(parse_time_left("1:05\n") == 65s);
  CHECK(parse_time_left("2-03:04:05") == 51h + 4min + 5s);
  for (const char* other : {"", "NOT_SET", "INVALID", "-1:00", "5"}) CHECK_FALSE(parse_time_left(other));
}

}  // namespace
}  // namespace ddp::launcher
