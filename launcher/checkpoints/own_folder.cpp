#include "launcher/checkpoints/own_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/files.hpp"

namespace ddp::launcher {
namespace {

constexpr std::int64_t kJobBytes = std::int64_t{1} << 30;
constexpr auto kAbandonedAfter = 1min;

/// A length of 0 reaches to the end.
bool is_locked_by_another(const UniqueFd& file, std::int64_t start, std::int64_t length) {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
  return ::fcntl(file.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace

OwnFolder::OwnFolder(const CheckpointPattern& pattern, std::string_view job)
    : beside_(pattern.folder),
      path_(fmt::format("{}{}", pattern.folder, kOwnFolderName)),
      pattern_key_(fmt::format("{:08x}", stable_hash(pattern.names) & 0xffff'ffff)),
      job_byte_(1 + static_cast<std::int64_t>(stable_hash(job) % kJobBytes)) {}

/// Each job has a shared lock on a byte of its own, which ends with its last launcher.
void OwnFolder::claim(bool may_create) {
  struct stat status{};
  if (lock_ && ::fstat(lock_.get(), &status) == 0 && status.st_nlink > 0) return;
  if (may_create) ::mkdir(path_.c_str(), ACCESSPERMS);
  const auto path = fmt::format("{}/lock-{}", path_, pattern_key_);
  lock_ = UniqueFd(::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, DEFFILEMODE));
  if (!lock_) return;
  struct flock range{.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = job_byte_, .l_len = 1};
  ::fcntl(lock_.get(), F_OFD_SETLK, &range);
  // Our time is taken last, and the file's is rounded down, so this errs towards files that seem newer.
  if (::futimens(lock_.get(), nullptr) != 0 || ::fstat(lock_.get(), &status) != 0) return;
  clock_lead_ = std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec) -
                std::chrono::system_clock::now().time_since_epoch();
}

bool OwnFolder::has_other_job() const {
  return lock_ && (is_locked_by_another(lock_, 0, job_byte_) || is_locked_by_another(lock_, job_byte_ + 1, 0));
}

ParsedRecord OwnFolder::read_record() const {
  std::error_code ignored;
  return std::filesystem::is_regular_file(record_path(), ignored) ? parse_record(read_file(record_path()))
                                                                  : ParsedRecord();
}

void OwnFolder::write_record(CheckpointRecord record) const {
  auto stored = read_record();
  if (stored.trouble == ParsedRecord::Trouble::newer) return;
  const auto before = stored.entries;
  record.merge(stored.entries);
  std::erase_if(record, [this](const auto& entry) { return ::access((beside_ + entry.first).c_str(), F_OK) != 0; });
  if (record == before && stored.trouble == ParsedRecord::Trouble::none) return;

  const auto draft = fmt::format("{}record", draft_prefix());
  const auto text = format_record(record);
  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE));
  if (!file || ::write(file.get(), text.data(), text.size()) != std::ssize(text)) throw_errno();
  if (::rename(draft.c_str(), record_path().c_str()) != 0) throw_errno();
}

/// Its new name has another ending, so that not even a recursive search finds it.
std::string OwnFolder::move_aside(const std::string& name) const {
  const auto folder = path_ + "/incomplete";
  std::filesystem::create_directories(folder);
  auto target = fmt::format("{}/{}.{}", folder, join(split(name, '/'), "_"), random_name(8));
  std::filesystem::rename(beside_ + name, target);
  return target;
}

void OwnFolder::remove_drafts() const {
  namespace fs = std::filesystem;
  const auto of_any_job = fmt::format("{}/saving-{}-", path_, pattern_key_);
  const bool is_alone = lock_ && !has_other_job();
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path_, ignored)) {
    const auto path = entry.path().string();
    auto changed = entry.last_write_time(ignored);
    for (const auto& file : fs::directory_iterator(path, ignored))
      changed = std::max(changed, file.last_write_time(ignored));
    const bool is_abandoned = is_alone && changed < fs::file_time_type::clock::now() + clock_lead_ - kAbandonedAfter;
    if (path.starts_with(is_abandoned ? of_any_job : draft_prefix())) fs::remove_all(path, ignored);
  }
}

}  // namespace ddp::launcher
