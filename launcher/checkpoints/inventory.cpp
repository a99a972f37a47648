#include "launcher/checkpoints/inventory.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "launcher/checkpoints/scan.hpp"
#include "launcher/process/open_files.hpp"

namespace ddp::launcher {
namespace {

using protocol::Notice;

constexpr std::size_t kMostJudged = 64;
constexpr std::size_t kMostWatched = 4;
/// A writer on another machine shows only by its changes, so nothing is moved until it has been still for this long.
constexpr Duration kTimeToBeStill = 2s;

bool is_torn(const JudgedCheckpoint& checkpoint) { return checkpoint.state == CheckpointState::torn; }

}  // namespace

std::set<std::string> checkpoints_of(const std::set<std::string>& paths, const CheckpointPattern& pattern,
                                     const std::string& real_folder) {
  std::set<std::string> names;
  for (const auto& path : paths) {
    if (!path.starts_with(real_folder)) continue;
    if (auto name = pattern.checkpoint_of(path.substr(real_folder.size()))) names.insert(std::move(*name));
  }
  return names;
}

InventoryReport Inventory::prepare(int world_size, std::optional<std::uint64_t> first_nodes_inode) {
  const auto stored = own_.read_record();
  // The file is newer than our memory if another node has been the first, or another job has run.
  for (const auto& [name, entry] : stored.entries) record_[name] = entry;
  InventoryReport report;
  try {
    report = judge_all({.world_size = world_size});
  } catch (const std::system_error& error) {
    return {.error = error.code().message()};
  }
  if (stored.trouble != ParsedRecord::Trouble::none && !first_nodes_inode) {
    report.notices.push_back(Notice::warning(
        "{} {}, so the checkpoints are judged by their formats alone", own_.record_path(),
        stored.trouble == ParsedRecord::Trouble::newer ? "is from a later release of ddplaunch" : "is damaged"));
  }
  if (first_nodes_inode == report.folder_inode) return report;
  move_torn(report);
  own_.remove_drafts();
  if (!first_nodes_inode) save_record(report);
  return report;
}

bool Inventory::has_news() {
  scan(kMostWatched);
  return !std::ranges::all_of(scanned_, [this](const auto& each) { return is_settled(each); });
}

InventoryReport Inventory::judge_news(const SaveEvidence& evidence) {
  for (auto& each : scanned_) {
    if (!is_settled(each) && !evidence.open.contains(each.name)) read_forms(pattern_, each);
  }
  InventoryReport report{.checkpoints = judge_checkpoints(scanned_, record_, evidence)};
  std::erase_if(report.checkpoints, [this](const auto& each) { return is_settled(each); });
  update_record(record_, report.checkpoints, false);
  describe_folder(report);
  save_record(report);
  return report;
}

InventoryReport Inventory::conclude(const SaveEvidence& evidence) {
  auto report = judge_all(evidence);
  own_.remove_drafts();
  save_record(report);
  return report;
}

void Inventory::scan(std::size_t most) {
  own_.claim(false);
  scanned_ = scan_checkpoints(pattern_, most, own_.clock_lead());
  if (scanned_.empty()) return;
  const auto assumed_lead = own_.clock_lead();
  own_.claim(true);
  if (own_.clock_lead() != assumed_lead) scanned_ = scan_checkpoints(pattern_, most, own_.clock_lead());
}

bool Inventory::is_settled(const Checkpoint& checkpoint) const {
  const auto entry = record_.find(checkpoint.name);
  return entry != record_.end() && entry->second.fingerprint == checkpoint.fingerprint &&
         entry->second.state != CheckpointState::writing;
}

InventoryReport Inventory::judge_all(const SaveEvidence& evidence) {
  scan(kMostJudged);
  for (auto& each : scanned_) read_forms(pattern_, each);
  InventoryReport report{.checkpoints = judge_checkpoints(scanned_, record_, evidence)};
  update_record(record_, report.checkpoints, true);
  describe_folder(report);
  return report;
}

void Inventory::move_torn(InventoryReport& report) {
  auto changed_at = TimePoint::min();
  for (const auto& each : report.checkpoints) {
    if (is_torn(each)) changed_at = std::max(changed_at, each.changed_at);
  }
  if (changed_at == TimePoint::min()) return;
  std::this_thread::sleep_until(std::min(changed_at, Clock::now()) + kTimeToBeStill);
  const auto open = open_anywhere(report.real_folder);
  scan(kMostJudged);
  std::vector<JudgedCheckpoint> left;
  for (auto& each : report.checkpoints) {
    auto why_not = is_torn(each) ? why_not_to_move(each, open) : "";
    const auto path = pattern_.folder + each.name;
    try {
      if (is_torn(each) && why_not.empty()) {
        report.notices.push_back(
            Notice::warning("{} is incomplete: {}. It was moved to {}", path, each.why, own_.move_aside(each.name)));
        record_.erase(each.name);
        continue;
      }
    } catch (const std::system_error& error) {
      why_not = fmt::format("it cannot be moved: {}", error.code().message());
    }
    if (is_torn(each))
      report.notices.push_back(Notice::warning("{} is incomplete: {}. It stays, since {}", path, each.why, why_not));
    left.push_back(std::move(each));
  }
  report.checkpoints = std::move(left);
}

std::string Inventory::why_not_to_move(const Checkpoint& checkpoint, const std::set<std::string>& open) const {
  const auto again = std::ranges::find(scanned_, checkpoint.name, &Checkpoint::name);
  if (open.contains(checkpoint.name) || again == scanned_.end() || again->fingerprint != checkpoint.fingerprint)
    return "another process is writing it";
  if (own_.has_other_job()) return "another job with these checkpoints is running, and may be writing it";
  if (checkpoint.is_folder() && !pattern_.has_wildcard()) {
    return fmt::format("it may hold good checkpoints too. If it does, name them with a pattern such as '{}/step-*'",
                       pattern_.text());
  }
  return {};
}

std::set<std::string> Inventory::open_anywhere(const std::string& real_folder) const {
  return checkpoints_of(paths_written_by_anyone(), pattern_, real_folder);
}

void Inventory::describe_folder(InventoryReport& report) const {
  const auto folder = pattern_.folder.empty() ? "." : pattern_.folder;
  std::error_code error;
  report.real_folder = std::filesystem::weakly_canonical(std::filesystem::absolute(folder, error), error) / "";
  if (struct stat status{}; ::stat(folder.c_str(), &status) == 0) report.folder_inode = status.st_ino;
  const auto space = std::filesystem::space(folder, error);
  if (!error && space.capacity > 0) report.free_bytes = space.available;
}

void Inventory::save_record(InventoryReport& report) const {
  if (scanned_.empty()) return;
  try {
    own_.write_record(record_);
  } catch (const std::system_error& error) {
    report.notices.push_back(
        Notice::warning("cannot write {}: {}. A later job will judge the checkpoints by their formats alone",
                        own_.record_path(), error.code().message()));
  }
}

}  // namespace ddp::launcher
