#include "launcher/checkpoints/scan.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {
namespace {

namespace fs = std::filesystem;

/// A file's time is that of the clock's last tick. Lustre's clock ticks once a second.
constexpr Duration kFineTick = 20ms;
constexpr Duration kCoarseTick = 1s + kFineTick;

std::optional<struct statx> status_of(const std::string& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &status) != 0) return std::nullopt;
  return S_ISREG(status.stx_mode) || S_ISDIR(status.stx_mode) ? std::optional(status) : std::nullopt;
}

/// The paths below `folder` that match `parts`, one for each level.
std::vector<std::string> expand(const std::string& folder, const std::vector<std::string>& parts) {
  std::vector<std::string> found = {""};
  for (const auto& part : parts) {
    std::vector<std::string> deeper;
    for (const auto& parent : found) {
      const auto path = folder + parent;
      std::error_code error;
      for (const auto& entry : fs::directory_iterator(path.empty() ? "." : path, error)) {
        const auto name = entry.path().filename().string();
        // A script's own draft is no checkpoint, unless the pattern asks for such names.
        if (is_draft_name(name) && !is_draft_name(part)) continue;
        if (::fnmatch(part.c_str(), name.c_str(), FNM_PERIOD | FNM_NOESCAPE) == 0)
          deeper.push_back(parent.empty() ? name : fmt::format("{}/{}", parent, name));
      }
      if (error && parent.empty() && error != std::errc::no_such_file_or_directory) throw std::system_error(error);
    }
    found = std::move(deeper);
  }
  return found;
}

class Scanner {
 public:
  Scanner(const CheckpointPattern& pattern, Duration clock_lead)
      : pattern_(pattern), epoch_(Clock::now() - std::chrono::system_clock::now().time_since_epoch() - clock_lead) {}

  /// Without a look inside. A link to a neighbour, such as "latest", is that neighbour over again.
  std::vector<Checkpoint> list() const {
    std::vector<Checkpoint> found;
    std::vector<std::pair<std::uint64_t, Checkpoint>> links;
    std::vector<std::uint64_t> inodes;
    for (auto& name : expand(pattern_.folder, split(pattern_.names, '/'))) {
      const auto status = status_of(pattern_.folder + name);
      if (!status) continue;
      Checkpoint checkpoint{.name = std::move(name), .changed_at = moment(status->stx_mtime)};
      if (std::error_code ignored; fs::is_symlink(pattern_.folder + checkpoint.name, ignored)) {
        links.emplace_back(status->stx_ino, std::move(checkpoint));
      } else {
        inodes.push_back(status->stx_ino);
        found.push_back(std::move(checkpoint));
      }
    }
    for (auto& [inode, link] : links) {
      if (std::ranges::count(inodes, inode) == 0) found.push_back(std::move(link));
    }
    return found;
  }

  /// Nothing if it has gone.
  std::optional<Checkpoint> measure(const std::string& name) const {
    const auto path = pattern_.folder + name;
    const auto own = status_of(path);
    if (!own) return std::nullopt;
    Checkpoint checkpoint{.name = name, .begun_at = kNever, .changed_at = TimePoint::min()};
    if (S_ISREG(own->stx_mode)) {
      add(checkpoint, "", *own);
      return checkpoint;
    }
    std::error_code error;
    for (fs::recursive_directory_iterator entry(path, error), end; entry != end; entry.increment(error)) {
      const auto status = status_of(entry->path());
      if (status && S_ISREG(status->stx_mode)) add(checkpoint, entry->path().string().substr(path.size() + 1), *status);
    }
    if (checkpoint.files.empty()) checkpoint.begun_at = checkpoint.changed_at = moment(own->stx_mtime);
    // What cannot be listed must not pass for a folder that lacks its files.
    if (error) checkpoint.files = {{"?"}};
    return checkpoint;
  }

 private:
  TimePoint moment(const statx_timestamp& time) const {
    return epoch_ + std::chrono::seconds(std::clamp<std::int64_t>(time.tv_sec, 0, 1LL << 32)) +
           std::chrono::nanoseconds(time.tv_nsec);
  }

  void add(Checkpoint& checkpoint, std::string name, const struct statx& status) const {
    const auto& changed = status.stx_mtime;
    const bool has_birth = (status.stx_mask & STATX_BTIME) != 0 && status.stx_btime.tv_sec > 0;
    checkpoint.begun_at =
        std::min({checkpoint.begun_at, moment(changed), has_birth ? moment(status.stx_btime) : kNever});
    checkpoint.changed_at =
        std::max(checkpoint.changed_at, moment(changed) + (changed.tv_nsec == 0 ? kCoarseTick : kFineTick));
    checkpoint.bytes += status.stx_size;
    // A sum, since a folder lists its files in any order.
    checkpoint.fingerprint +=
        stable_hash(fmt::format("{} {}.{} {}", status.stx_size, changed.tv_sec, changed.tv_nsec, name));
    checkpoint.files.push_back({.name = std::move(name), .changed_at = moment(changed), .bytes = status.stx_size});
  }

  const CheckpointPattern& pattern_;
  TimePoint epoch_;
};

}  // namespace

std::vector<Checkpoint> scan_checkpoints(const CheckpointPattern& pattern, std::size_t most, Duration clock_lead) {
  const Scanner scanner(pattern, clock_lead);
  auto listed = scanner.list();
  sort_oldest_first(listed);
  // The files that ranks write side by side count as one.
  std::vector<Checkpoint> found;
  std::set<std::string> saves;
  for (const auto& each : std::views::reverse(listed)) {
    saves.insert(without_rank(each.name));
    if (saves.size() > most) break;
    if (auto checkpoint = scanner.measure(each.name)) found.push_back(std::move(*checkpoint));
  }
  sort_oldest_first(found);
  return found;
}

std::optional<FileForm> read_form(const std::string& path) {
  if (!status_of(path)) return std::nullopt;  // Opening a pipe would block.
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  return size < 0 ? std::nullopt : std::optional(read_file_form(path, file, static_cast<std::uint64_t>(size)));
}

void read_forms(const CheckpointPattern& pattern, Checkpoint& checkpoint) {
  for (auto& file : checkpoint.files) {
    const auto path = fmt::format("{}{}{}{}", pattern.folder, checkpoint.name, file.name.empty() ? "" : "/", file.name);
    file.form = read_form(path).value_or(FileForm::silent);
  }
}

}  // namespace ddp::launcher
