#include <catch2/catch.hpp>

#include <sstream>

#include "launcher/checkpoints/judge.hpp"
#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {
namespace {

using namespace std::string_literals;
using State = CheckpointState;

const TimePoint kAttempt(1h);
const TimePoint kSaved = kAttempt + 1min;

FileForm form(std::string_view name, const std::string& bytes) {
  std::istringstream file(bytes);
  return read_file_form(name, file, bytes.size());
}

Checkpoint one_file(std::string name, FileForm its_form = FileForm::silent, std::uint64_t bytes = 1000) {
  return {
      .name = std::move(name), .files = {{.form = its_form}}, .bytes = bytes, .fingerprint = 7, .changed_at = kSaved};
}

Checkpoint folder(std::string name, const std::vector<std::string>& files) {
  Checkpoint checkpoint{.name = std::move(name), .fingerprint = 7, .changed_at = kSaved};
  for (const auto& file : files) checkpoint.files.push_back({.name = file});
  return checkpoint;
}

State last_state(const std::vector<Checkpoint>& all, const SaveEvidence& evidence = {.world_size = 2},
                 const CheckpointRecord& record = {}) {
  return judge_checkpoints(all, record, evidence).back().state;
}

TEST_CASE("a file of a known format is whole only at its full length") {
  const auto [name, bytes] = GENERATE(table<std::string, std::string>({
      {"a.pt", "PK\3\4 data PK\1\2 entry PK\5\6\0\0\0\0\1\0\1\0\13\0\0\0\12\0\0\0\0\0"s},
      {"a.safetensors", "\x1c\0\0\0\0\0\0\0{\"w\":{\"data_offsets\":[0,4]}}1234"s},
      {"a.ckpt", "ddp-ckpt\1\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0w\0\2\0\0\0\0\0\0\0xysums"s},
      {"b.ckpt", "ddp-ckpt\2\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\1\0\0\0\0\0\0\0w\0\1\0\0\0\2\0\0\0\0\0\0\0xysums"s},
      {"trainer_state.json", "{\n  \"a\": {\n    \"b\": 1\n  }\n}"},
  }));
  CAPTURE(name);
  CHECK(form(name, bytes) == FileForm::whole);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CAPTURE(size);
    CHECK(form(name, bytes.substr(0, size)) != FileForm::whole);
    if (size == 0 || size >= 10) CHECK(form(name, bytes.substr(0, size)) == FileForm::torn);
  }
}

TEST_CASE("other files say nothing, and neither does an empty marker") {
  CHECK(form("a.pt", "\x80\2 an old pickle") == FileForm::silent);
  CHECK(form("DONE", "") == FileForm::silent);
  CHECK(form("__0_0.distcp", "PK\3\4 one of many") == FileForm::silent);
}

TEST_CASE("a file whose format says nothing is judged by what the job was seen to do") {
  const std::vector all = {one_file("a")};
  SaveEvidence evidence{.attempt_started_at = kAttempt, .all_stepped_at = kSaved - 1s};
  CHECK(last_state(all, evidence) == State::unknown);
  evidence.all_stepped_at = GENERATE(kSaved + 1s, kNever);
  CHECK(last_state(all, evidence) == State::complete);

  SECTION("but steps vouch for nothing from before the attempt") {
    evidence.attempt_started_at = kSaved + 1ms;
    CHECK(last_state(all, evidence) == State::unknown);
  }
  SECTION("nor for an asynchronous save that is still open") {
    evidence.open = {"a"};
    CHECK(last_state(all, evidence) == State::writing);
  }
  SECTION("nor for one whose writer died") {
    evidence.cut_off = {"a"};
    CHECK(last_state(all, evidence) == State::torn);
    CHECK(last_state(all, evidence, {{"a", {State::unknown, 7}}}) == State::unknown);  // It was never touched.
  }
}

TEST_CASE("a record holds only for as long as the checkpoint is unchanged") {
  CHECK(last_state({one_file("a")}, {}, {{"a", {State::complete, 7}}}) == State::complete);
  CHECK(last_state({one_file("a")}, {}, {{"a", {State::complete, 8}}}) == State::unknown);
  CHECK(last_state({one_file("a", FileForm::torn)}, {}, {{"a", {State::complete, 7}}}) == State::torn);
  CHECK(last_state({one_file("a", FileForm::whole)}, {}, {{"a", {State::writing, 8}}}) == State::complete);
}

TEST_CASE("a file that was open when its job was killed is torn if it is short") {
  const CheckpointRecord record = {{"a1", {State::complete, 7, 1000}}, {"a2", {State::writing, 8}}};
  CHECK(last_state({one_file("a1"), one_file("a2", FileForm::silent, 500)}, {}, record) == State::torn);
  CHECK(last_state({one_file("a1"), one_file("a2")}, {}, record) == State::unknown);
}

TEST_CASE("a zip whose torch.save raised is torn, although it has a directory") {
  CHECK(last_state({one_file("a", FileForm::whole)}, {.failed = {"a"}}) == State::torn);
}

TEST_CASE("a folder is judged by its framework's last file") {
  const auto [files, state] = GENERATE(table<std::vector<std::string>, State>({
      {std::vector<std::string>(), State::torn},
      {{"model.pt"}, State::unknown},
      {{"__0_0.distcp", "__1_0.distcp"}, State::torn},
      {{"__0_0.distcp", ".metadata.tmp"}, State::torn},
      {{"__0_0.distcp", ".metadata"}, State::complete},
      {{"model/__0_0.distcp", "model/.metadata", "optimizer/__0_0.distcp"}, State::torn},
      {{"model.safetensors", "training_args.bin"}, State::unknown},
      {{"model.safetensors", "rng_state_1.pth"}, State::torn},
      {{"trainer_state.json", "rng_state_0.pth"}, State::torn},
      {{"trainer_state.json", "rng_state_0.pth", "rng_state_1.pth"}, State::complete},
      {{"trainer_state.json", "rng_state.pth"}, State::complete},
  }));
  CAPTURE(files);
  CHECK(last_state({folder("checkpoint-20", files)}) == state);
}

TEST_CASE("a folder without Trainer's state is torn only if the job went no further") {
  const auto saved = folder("checkpoint-20", {"model.safetensors", "training_args.bin"});
  CHECK(last_state({saved}, {.attempt_started_at = kAttempt}) == State::torn);
  CHECK(last_state({folder("checkpoint-10", {"trainer_state.json"}), saved}) == State::torn);
  CHECK(last_state({saved}, {.attempt_started_at = kAttempt, .all_stepped_at = kSaved + 1s}) == State::complete);
}

TEST_CASE("a folder of whole files is complete if it is like the complete one before it") {
  std::vector all = {folder("1", {"model.pt", "optimizer.pt"}), folder("2", {"model.pt", "optimizer.pt"})};
  const CheckpointRecord record = {{"1", {State::complete, 7, 1}}};
  for (auto& file : all.back().files) file.form = FileForm::whole;
  CHECK(last_state(all, {}, record) == State::complete);
  CHECK(last_state(all) == State::unknown);
  all.back().files.pop_back();
  CHECK(last_state(all, {}, record) == State::unknown);
}

TEST_CASE("a file that is closed during a stop is complete, unless a signal may have cut it short") {
  const CheckpointRecord record = {{"a", {State::complete, 8, 1000}}};
  CHECK(last_state({one_file("a")}, {.attempt_started_at = kAttempt, .closed = {"a"}}, record) == State::complete);
  const SaveEvidence exited{.attempt_started_at = kAttempt, .all_stepped_at = kNever, .interrupted = {"a"}};
  CHECK(last_state({one_file("a", FileForm::silent, 500)}, exited, record) == State::torn);
  CHECK(last_state({one_file("a")}, exited, record) == State::complete);
}

TEST_CASE("ranks' files of which only some have been overwritten are never used") {
  const std::vector all = {one_file("rank1.pt", FileForm::whole), one_file("rank0.pt", FileForm::whole)};
  CheckpointRecord record = {{"rank1.pt", {State::complete, 7, 1000}}, {"rank0.pt", {State::complete, 8, 1000}}};
  for (int launch = 0; launch < 2; ++launch) {
    const auto judged = judge_checkpoints(all, record, {.world_size = 2});
    CHECK(std::ranges::count(judged, State::unknown, &JudgedCheckpoint::state) == 2);
    update_record(record, judged, true);
  }
}

TEST_CASE("Trainer's folder from a smaller job is complete") {
  const auto saved = folder("checkpoint-20", {"trainer_state.json", "rng_state_0.pth", "rng_state_1.pth"});
  CHECK(last_state({saved}, {.world_size = 8}) == State::complete);
}

TEST_CASE("the mark of a folder's last save does not vouch for newer shards") {
  auto last = folder("last", {"__0_0.distcp", ".metadata", "notes.txt"});
  const CheckpointRecord record = {{"last", {State::complete, 8, 1000}}};
  last.files[2].changed_at = kSaved;
  CHECK(last_state({last}, {}, record) == State::complete);
  last.files[0].changed_at = kSaved;
  CHECK(last_state({last}, {}, record) == State::unknown);
  CHECK(last_state({last}, {}) == State::complete);  // As in a copy.
}

TEST_CASE("one rank's file counts only beside those of all the others") {
  const auto first = one_file("5-rank0.pt", FileForm::whole);
  CHECK(last_state({first}) == State::unknown);
  CHECK(last_state({one_file("lora_rank16_step5.pt", FileForm::whole)}) == State::complete);
  CHECK(last_state({one_file("5-rank1.pt", FileForm::torn), first}) == State::unknown);
  CHECK(last_state({one_file("5-rank1.pt", FileForm::whole), first}) == State::complete);
}

TEST_CASE("checkpoints are ordered by their numbers, or else by their times") {
  const auto newest = [](const char* older, const char* younger) {
    std::vector all = {one_file(younger), one_file(older)};
    all.front().changed_at += 1s;
    sort_oldest_first(all);
    return all.back().name;
  };
  CHECK(newest("step-100.pt", "step-99.pt") == "step-100.pt");
  CHECK(newest("epoch=2-loss=0.1.pt", "epoch=1-loss=0.9.pt") == "epoch=2-loss=0.1.pt");
  CHECK(newest("loss=0.9.pt", "loss=0.1.pt") == "loss=0.1.pt");
  CHECK(newest("step-100.pt", "last.pt") == "last.pt");
}

TEST_CASE("a record reads back as it was written, and a damaged or later one is told apart") {
  const CheckpointRecord record = {{"a \"b\"\n", {State::complete, ~0ULL, 12}}, {"c", {State::writing, 1}}};
  CHECK(parse_record(format_record(record)).entries == record);
  CHECK(parse_record(R"({"version": 1, "checkpoints": )").trouble == ParsedRecord::Trouble::damaged);
  CHECK(parse_record(R"({"version": 2})").trouble == ParsedRecord::Trouble::newer);
}

}  // namespace
}  // namespace ddp::launcher
