#include "launcher/output/log_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "base/thread.hpp"
#include "launcher/output/private_folder.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestIdInName = 100;
constexpr off_t kLargestFileToRead = off_t{4} * 1024 * 1024;

std::string new_name_in(const fs::path& parent, std::string stem) {
  stem.resize(std::min(stem.size(), kLongestIdInName));
  std::ranges::replace(stem, '/', '_');
  std::error_code no_working_folder;
  const auto path = parent / fmt::format("{}_{}", stem, random_name(8));
  const auto absolute = fs::absolute(path, no_working_folder);
  return no_working_folder ? path : absolute;
}

std::optional<LogFolder::File> read_regular_file(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > kLargestFileToRead)
    return std::nullopt;
  std::string content(static_cast<std::size_t>(status.st_size), '\0');
  if (::read(file.get(), content.data(), content.size()) != status.st_size) return std::nullopt;
  const auto written = std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
  return LogFolder::File{std::move(content), std::chrono::system_clock::time_point(written)};
}

}  // namespace

/// The calls on the file system, for any thread but the loop's.
class LogFolder::Tree {
 public:
  /// Private, since logs and errors may hold anything. Each is in the one before, and the last is the run's.
  explicit Tree(std::vector<PrivateFolder> folders) : folders_(std::move(folders)) {}

  std::error_code make(const std::vector<std::string>& sub_folders) try {
    const std::lock_guard lock(mutex_);
    if (removed_) return {};
    for (auto& folder : folders_) folder.make();
    for (const auto& sub_folder : sub_folders) fs::create_directories(path_of(sub_folder));
    return {};
  } catch (const std::system_error& error) {
    return error.code();
  }

  /// Throws std::system_error.
  UniqueFd open(const std::string& relative_path) {
    if (const auto error = make({fs::path(relative_path).parent_path()})) throw std::system_error(error);
    const std::lock_guard lock(mutex_);
    const auto path = removed_ ? "/dev/null" : path_of(relative_path);
    UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE));
    if (!file) throw_errno();
    return file;
  }

  bool replace(const std::string& relative_path, const std::string& content) {
    if (make({})) return false;
    const std::lock_guard lock(mutex_);
    const auto path = path_of(relative_path);
    const auto draft = path + ".new";
    const bool is_written = !removed_ && (std::ofstream(draft) << content << std::flush);
    if (is_written && std::rename(draft.c_str(), path.c_str()) == 0) return true;
    std::remove(draft.c_str());
    return false;
  }

  /// Nothing is made again afterwards.
  void remove() {
    const std::lock_guard lock(mutex_);
    removed_ = true;
    folders_.front().remove();
  }

 private:
  std::string path_of(const std::string& relative_path) const {
    return fmt::format("{}/{}", folders_.back().path(), relative_path);
  }

  std::mutex mutex_;
  std::vector<PrivateFolder> folders_;
  bool removed_ = false;
};

LogFolder::LogFolder(io::EventLoop& loop, BoundedWriter& writer, const JobSpec& spec, const Environment& environment,
                     Handlers handlers)
    : writer_(writer), handlers_(std::move(handlers)), background_(loop), temporary_(!spec.output.log_dir) {
  if (spec.output.log_dir == "/dev/null") return;
  parent_ = spec.output.log_dir.value_or(environment.non_empty("TMPDIR").value_or("/tmp"));
  std::vector<PrivateFolder> folders;
  if (temporary_) {
    folders.emplace_back(new_name_in(parent_, "torchelastic"));
    handlers_.on_temporary(folders.back().path());
  }
  path_ = new_name_in(temporary_ ? folders.back().path() : parent_, spec.endpoint.job);
  folders.emplace_back(path_);
  tree_ = std::make_shared<Tree>(std::move(folders));

  const auto error = run_within(kFileTimeout, [tree = tree_] { return tree->make({}); });
  if (!error) {
    // Overdue from the start, so that the first attempt does not wait once more.
    background_.run([tree = tree_] { return tree->make({}); }, Duration::zero(), [](const auto&) {});
    note_stall();
    return;
  }
  exists_ = !*error;
  if (exists_) return;
  if (!temporary_) throw LaunchError("--log-dir: cannot make a folder in {}: {}", parent_, error->message());
  handlers_.on_trouble(
      fmt::format("cannot create a log folder in {}: {}. The job goes on without it.", parent_, error->message()));
  path_.clear();
}

void LogFolder::keep() {
  if (temporary_) handlers_.on_temporary({});
  temporary_ = false;
}

void LogFolder::make_folders(std::vector<std::string> relative_paths, std::function<void(bool)> done) {
  if (path_.empty()) return done(false);
  sub_folders_ = std::move(relative_paths);
  background_.run([tree = tree_, folders = sub_folders_] { return tree->make(folders); }, kFileTimeout,
                  [this, done = std::move(done)](const std::optional<std::error_code>& error) {
                    if (!error) note_stall();
                    if (error && *error && !complained_) {
                      complained_ = true;
                      handlers_.on_trouble(fmt::format("cannot create a folder in {}: {}. The job goes on without it.",
                                                       path_, error->message()));
                    }
                    const bool made = error && !*error;
                    exists_ = exists_ || made;
                    done(made);
                  });
}

void LogFolder::restore() {
  make_folders(sub_folders_, [](bool) {});
}

std::shared_ptr<const Destination> LogFolder::open(const std::string& relative_path, Content content) {
  if (path_.empty()) return nullptr;
  auto file = std::make_shared<const Destination>(
      Destination{.name = fmt::format("{}/{}", path_, relative_path),
                  .open = [tree = tree_, relative_path] { return tree->open(relative_path); },
                  .whole_lines = content == Content::whole_lines});
  writer_.create(file);
  return file;
}

void LogFolder::replace(const std::string& relative_path, std::function<std::string()> content) {
  if (path_.empty()) return;
  const auto write = [tree = tree_, relative_path, content = std::move(content)] {
    return tree->replace(relative_path, content());
  };
  background_.run(write, kFileTimeout, [](std::optional<bool>) {});
}

void LogFolder::read(const std::string& relative_path, std::function<void(std::optional<File>)> done) {
  if (path_.empty()) return done(std::nullopt);
  background_.run([path = fmt::format("{}/{}", path_, relative_path)] { return read_regular_file(path); }, kFileTimeout,
                  [this, done = std::move(done)](std::optional<std::optional<File>> file) {
                    if (!file) note_stall();
                    done(std::move(file).value_or(std::nullopt));
                  });
}

void LogFolder::settle(io::Callback done) {
  if (path_.empty()) return done();
  unsettled_ = true;
  const auto settle_tree = [tree = tree_, keeps = kept()] {
    if (keeps) return !tree->make({});
    tree->remove();
    return false;
  };
  background_.run(settle_tree, kFileTimeout, [this, done = std::move(done)](std::optional<bool> exists) {
    if (!exists) note_stall();
    unsettled_ = !exists;
    exists_ = exists.value_or(exists_);
    done();
  });
}

void LogFolder::note_stall() const { handlers_.on_trouble(stalled_folder_warning(parent_)); }

}  // namespace ddp::launcher
