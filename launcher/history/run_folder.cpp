#include "launcher/history/run_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "base/unique_fd.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

namespace fs = std::filesystem;

void read_last_bytes(const std::string& path, std::uint64_t bytes, const TextSink& take) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  // A device might never end.
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  if (static_cast<std::uint64_t>(status.st_size) > bytes)
    ::lseek(file.get(), status.st_size - static_cast<off_t>(bytes), SEEK_SET);
  read_pieces(file.get(), take);
}

/// The pid alone proves nothing: it may have been used again, or be of another machine.
bool has_open(std::int64_t pid, const std::string& path) {
  const auto descriptors = fmt::format("/proc/{}/fd", pid);
  std::error_code missing;
  const auto real_path = fs::canonical(path, missing).string();
  return !missing && std::ranges::any_of(numbered_entries(descriptors), [&](int fd) {
    return read_link(fmt::format("{}/{}", descriptors, fd)) == real_path;
  });
}

}  // namespace

std::vector<std::string> find_run_folders(const std::string& folder) {
  std::error_code error;
  if (fs::exists(folder + "/events.jsonl", error)) return {folder};
  if (error) throw LaunchError(1, "{}: {}", folder, error.message());
  std::set<std::pair<fs::file_time_type, std::string>> runs;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    std::error_code missing;
    const auto written = fs::last_write_time(entry.path() / "events.jsonl", missing);
    if (!missing) runs.emplace(written, entry.path());
  }
  if (runs.empty()) {
    throw LaunchError(
        1, "{}{}", folder,
        error ? ": " + error.message() : " holds no events.jsonl; name a --log-dir, or a run's folder in it");
  }
  std::vector<std::string> folders;
  folders.reserve(runs.size());
  for (const auto& [written, path] : runs) folders.push_back(path);
  return folders;
}

RunFiles files_in(const std::string& run_folder) {
  const auto read = [run_folder](const std::string& name, std::uint64_t bytes, const TextSink& take) {
    read_last_bytes(fmt::format("{}/{}", run_folder, name), bytes, take);
  };
  const auto written_now_by = [run_folder](std::int64_t pid) {
    const auto now = to_seconds(std::chrono::system_clock::now().time_since_epoch());
    return has_open(pid, run_folder + "/events.jsonl") ? now : 0;
  };
  return {run_folder, read, written_now_by};
}

}  // namespace ddp::launcher
