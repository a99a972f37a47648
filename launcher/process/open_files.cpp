#include "launcher/process/open_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/process/process_table.hpp"

namespace ddp::launcher {
namespace {

/// Nothing for a pipe, a socket, a device or a file that has no name.
std::optional<std::string> written_path(const std::string& link) {
  // The link's own permissions are those that the descriptor was opened with.
  if (struct stat status{}; ::lstat(link.c_str(), &status) != 0 || (status.st_mode & S_IWUSR) == 0) return std::nullopt;
  auto path = read_link(link);
  if (!path.starts_with('/') || path.ends_with(" (deleted)")) return std::nullopt;
  return path;
}

std::optional<OpenFile> written_file(pid_t proc_id, int fd) {
  const auto link = fmt::format("/proc/{}/fd/{}", proc_id, fd);
  const auto path = written_path(link);
  struct statx status{};
  // Without this flag NFS would first write the whole file out, and a stalled server would never answer.
  if (!path || ::statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_SIZE | STATX_MTIME, &status) != 0)
    return std::nullopt;
  if (!S_ISREG(status.stx_mode)) return std::nullopt;
  const auto info = read_file(fmt::format("/proc/{}/fdinfo/{}", proc_id, fd));
  const double changed = static_cast<double>(status.stx_mtime.tv_sec) + status.stx_mtime.tv_nsec / 1e9;
  return OpenFile{
      .path = *path,
      .bytes = status.stx_size,
      .unchanged_for = from_seconds(to_seconds(std::chrono::system_clock::now().time_since_epoch()) - changed),
      .appends = (parse_integer<int>(value_after(info, "flags:"), 8).value_or(0) & O_APPEND) != 0};
}

std::vector<int> descriptors_of(pid_t proc_id) { return numbered_entries(fmt::format("/proc/{}/fd", proc_id)); }

}  // namespace

WorkersFiles files_written_by_workers(pid_t keeper, const std::vector<pid_t>& workers) {
  WorkersFiles found;
  std::map<pid_t, int> worker_of;
  for (int index = 0; const pid_t pid : workers) {
    if (pid != 0) worker_of[pid] = index;
    ++index;
  }
  std::vector<std::pair<int, pid_t>> leaders;
  for (const auto tree = ProcessTree::below(keeper); const auto& process : tree.processes()) {
    auto owner = worker_of.find(process.session);
    if (owner == worker_of.end()) owner = worker_of.find(process.parent);
    if (owner == worker_of.end()) continue;
    const int worker = owner->second;
    worker_of[process.pid] = worker;
    if (process.pid == workers[static_cast<std::size_t>(worker)]) leaders.emplace_back(worker, process.proc_id);
    for (const int fd : descriptors_of(process.proc_id)) {
      auto file = fd > STDERR_FILENO ? written_file(process.proc_id, fd) : std::nullopt;
      if (!file) continue;
      file->worker = worker;
      file->caught_signals = process.caught_signals;
      found.files.push_back(std::move(*file));
    }
  }
  // Last, so that a file which its writer's death has closed does not pass for finished.
  for (const auto& [worker, proc_id] : leaders) {
    if (!descriptors_of(proc_id).empty()) found.living.insert(worker);
  }
  return found;
}

std::set<std::string> paths_written_by_anyone() {
  std::set<std::string> paths;
  for (const int proc_id : numbered_entries("/proc")) {
    for (const int fd : descriptors_of(proc_id)) {
      if (auto path = written_path(fmt::format("/proc/{}/fd/{}", proc_id, fd))) paths.insert(std::move(*path));
    }
  }
  return paths;
}

}  // namespace ddp::launcher
