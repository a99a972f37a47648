#include "launcher/checkpoints/write_watch.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "launcher/checkpoints/file_format.hpp"

namespace ddp::launcher {
namespace {

/// For the rename, or the next file of the same save.
constexpr Duration kTimeAfterClose = 250ms;
constexpr Duration kTimeToTellLog = 1s;
/// A program that writes one file after another for ever is not saving.
constexpr int kMostFilesOfSave = 32;

/// A file is being written while it grows by `growth` bytes at least once in every `pause`.
struct WritePace {
  Duration pause;
  std::uint64_t growth;
  bool is_named_as_save = false;  // Or its folder is.
};

constexpr std::uint64_t kMoreThanLogsGrow = std::uint64_t{64} * 1024;

bool is_log_name(std::string_view name) {
  constexpr std::array<std::string_view, 11> kSuffixes = {".txt",   ".out", ".err",    ".csv", ".tsv", ".jsonl",
                                                          ".wandb", ".db",  ".sqlite", "-wal", ".lock"};
  constexpr std::array<std::string_view, 5> kWords = {"log", "tfevents", "metrics", "history", "progress"};
  return std::ranges::any_of(kWords, [&](auto word) { return contains(name, word); }) ||
         std::ranges::any_of(kSuffixes, [&](auto suffix) { return name.ends_with(suffix); });
}

bool speaks_of_checkpoints(std::string_view name) { return contains(name, "ckpt") || contains(name, "checkpoint"); }

WritePace least_pace(const std::string& path) {
  const auto name = to_lower(base_name(path));
  if (has_checkpoint_suffix(name)) return {20s, 0, true};
  if (is_log_name(name)) return {50ms, 4 * kMoreThanLogsGrow};
  if (speaks_of_checkpoints(name) || is_draft_name(name)) return {5s, 0, true};
  return {2s, kMoreThanLogsGrow, speaks_of_checkpoints(to_lower(base_name(path.substr(0, path.rfind('/')))))};
}

}  // namespace

void WriteWatch::looked(const WorkersFiles& seen, const Workers& workers, TimePoint now) {
  const auto held = writers(now);
  std::set<std::string> open;
  for (const OpenFile& each : seen.files) {
    open.insert(each.path);
    if (const auto known = files_.find(each.path); known != files_.end()) {
      follow(known->second, each, workers.stepped.contains(each.worker), now);
      continue;
    }
    const bool goes_on = held.contains(each.worker) && workers.in_same_save.contains(each.worker) &&
                         least_pace(each.path).is_named_as_save && later_files_[each.worker] < kMostFilesOfSave;
    if (goes_on) ++later_files_[each.worker];
    if (goes_on || workers.newly_due.contains(each.worker)) begin(each, goes_on, now);
  }
  for (auto& [path, file] : files_) {
    if (file.stage != Stage::open) continue;
    if (open.contains(path)) {
      if (now >= file.holds_until) file.stage = Stage::ignored;
    } else if (seen.living.contains(file.worker)) {
      file.stage = Stage::closed;
      file.holds_until = now + kTimeAfterClose;
    } else {
      file.stage = Stage::orphaned;
      file.holds_until = now;
    }
  }
}

void WriteWatch::begin(const OpenFile& file, bool is_part_of_save, TimePoint now) {
  const auto pace = least_pace(file.path);
  const bool is_no_small_log =
      is_part_of_save || file.bytes >= pace.growth || (pace.is_named_as_save && file.bytes == 0);
  const bool may_be_save = !file.appends && is_no_small_log && file.unchanged_for < pace.pause;
  files_[file.path] = {.worker = file.worker,
                       .stage = may_be_save ? Stage::open : Stage::ignored,
                       .bytes = file.bytes,
                       .holds_until = may_be_save ? now + pace.pause - file.unchanged_for : now,
                       .first_bytes = file.bytes,
                       .first_seen_at = now};
}

void WriteWatch::follow(File& file, const OpenFile& seen, bool has_stepped, TimePoint now) {
  if (file.stage != Stage::open) return;
  const auto pace = least_pace(seen.path);
  // Whatever its name, a file that only trickles while the training goes on is a log.
  if (has_stepped && now > file.first_seen_at + kTimeToTellLog && seen.bytes < file.first_bytes + kMoreThanLogsGrow) {
    file.holds_until = now;
  } else if (seen.bytes > file.bytes + pace.growth) {
    file.bytes = seen.bytes;
    file.holds_until = now + pace.pause;
  }
}

void WriteWatch::signalled(int worker) {
  for (auto& [path, file] : files_) {
    if (file.worker == worker && file.stage == Stage::open) file.was_signalled = true;
  }
}

std::map<int, std::string> WriteWatch::writers(TimePoint now) const {
  std::map<int, std::string> writers;
  for (const auto& [path, file] : files_) {
    if (now < file.holds_until) writers.emplace(file.worker, path);
  }
  return writers;
}

std::map<std::string, int> WriteWatch::unfinished() const {
  std::map<std::string, int> unfinished;
  for (const auto& [path, file] : files_) {
    if (file.stage == Stage::open || file.stage == Stage::orphaned) unfinished.emplace(path, file.worker);
  }
  return unfinished;
}

std::set<std::string> WriteWatch::closed(bool was_signalled) const {
  std::set<std::string> finished;
  for (const auto& [path, file] : files_) {
    if (file.stage == Stage::closed && file.was_signalled == was_signalled) finished.insert(path);
  }
  return finished;
}

}  // namespace ddp::launcher
