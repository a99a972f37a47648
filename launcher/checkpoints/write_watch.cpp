#include "launcher/checkpoints/write_watch.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "launcher/checkpoints/file_format.hpp"

namespace ddp::launcher {
namespace {

/// For the rename, or the next file of the same save.
constexpr Duration kTimeAfterClose = 250ms;
/// A program that writes one file after another for ever is not saving.
constexpr int kMostFilesOfSave = 32;

/// A file is being written while it grows by `growth` bytes at least once in every `pause`.
struct WritePace {
  Duration pause;
  std::uint64_t growth;
};

bool is_log_name(std::string_view name) {
  constexpr std::array<std::string_view, 11> kSuffixes = {".txt",   ".out", ".err",    ".csv", ".tsv", ".jsonl",
                                                          ".wandb", ".db",  ".sqlite", "-wal", ".lock"};
  return contains(name, "log") || contains(name, "tfevents") ||
         std::ranges::any_of(kSuffixes, [&](auto suffix) { return name.ends_with(suffix); });
}

WritePace least_pace(const std::string& path) {
  const auto name = to_lower(base_name(path));
  if (has_checkpoint_suffix(name)) return {20s, 0};
  if (is_log_name(name)) return {50ms, 256 * 1024};
  const auto folder = to_lower(base_name(path.substr(0, path.rfind('/'))));
  for (const auto& each : {name, folder}) {
    if (contains(each, "ckpt") || contains(each, "checkpoint")) return {5s, 0};
  }
  return is_draft_name(name) ? WritePace{5s, 0} : WritePace{2s, 64 * 1024};
}

}  // namespace

void WriteWatch::looked(const WorkersFiles& seen, const Workers& workers, TimePoint now) {
  const auto held = writers(now);
  std::set<std::string> open;
  for (const OpenFile& each : seen.files) {
    open.insert(each.path);
    const auto known = files_.find(each.path);
    if (known == files_.end()) {
      const bool goes_on = held.contains(each.worker) && workers.in_same_save.contains(each.worker) &&
                           least_pace(each.path).growth == 0 && later_files_[each.worker] < kMostFilesOfSave;
      if (goes_on) ++later_files_[each.worker];
      if (goes_on || workers.newly_due.contains(each.worker)) begin(each, now);
      continue;
    }
    File& file = known->second;
    const auto pace = least_pace(each.path);
    if (file.stage != Stage::open || each.bytes <= file.bytes + pace.growth) continue;
    file.bytes = each.bytes;
    file.holds_until = now + pace.pause;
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

void WriteWatch::begin(const OpenFile& file, TimePoint now) {
  const auto pace = least_pace(file.path);
  const bool may_be_save = !file.appends && file.bytes >= pace.growth && file.unchanged_for < pace.pause;
  files_[file.path] = {file.worker, may_be_save ? Stage::open : Stage::ignored, file.bytes,
                       may_be_save ? now + pace.pause - file.unchanged_for : now};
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

std::set<std::string> WriteWatch::finished() const {
  std::set<std::string> finished;
  for (const auto& [path, file] : files_) {
    if (file.stage == Stage::closed) finished.insert(path);
  }
  return finished;
}

}  // namespace ddp::launcher
