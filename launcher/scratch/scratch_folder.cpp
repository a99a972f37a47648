#include "launcher/scratch/scratch_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kTimeToAnswer = 2s;
constexpr Duration kWatchAfter = 250ms;  // Closing an inotify takes longer than all of a trivial job.
constexpr Duration kTimeToClean = 20ms;  // A cleaner would fail on a folder that fills as it is emptied.
constexpr Duration kUnwatchedInterval = 10s;

std::string parent_of(const std::string& path) {
  const auto parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

bool is_writable(const std::string& folder) {
  return run_within(kTimeToAnswer, [folder] { return ::access(folder.c_str(), W_OK); }) == 0;
}

void install_file(const std::string& path, std::string_view content) {
  if (read_file(path) == content) return;
  // A Python that starts meanwhile must not see half of it.
  const auto draft = path + ".new";
  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
  const ssize_t written = file ? ::write(file.get(), content.data(), content.size()) : -1;
  if (written >= 0 && written != std::ssize(content)) throw std::system_error(ENOSPC, std::generic_category());
  if (written < 0 || ::rename(draft.c_str(), path.c_str()) != 0) throw_errno();
}

std::error_code error_of(const std::function<void()>& step) try {
  step();
  return {};
} catch (const std::system_error& error) {
  return error.code();
}

}  // namespace

std::string choose_scratch_path(const Environment& environment) {
  std::string parent = "/dev/shm";
  for (const auto& candidate : {environment.non_empty("TMPDIR").value_or(""), std::string("/tmp")}) {
    // It goes on PYTHONPATH, of workers that may change their folder.
    if (!candidate.starts_with('/') || contains(candidate, ":") || !is_writable(candidate)) continue;
    parent = candidate;
    break;
  }
  return std::filesystem::path(fmt::format("{}/ddplaunch_{}", parent, random_name(12))).lexically_normal();
}

std::error_code ScratchFolder::Result::error(const std::string& prefix) const {
  if (!answered) return std::make_error_code(std::errc::timed_out);
  const auto first = failed.lower_bound(prefix);
  return first != failed.end() && first->first.starts_with(prefix) ? first->second : std::error_code();
}

ScratchFolder::ScratchFolder(io::EventLoop& loop, std::string path, Handlers handlers)
    : loop_(loop),
      path_(std::move(path)),
      handlers_(std::move(handlers)),
      folder_(std::make_shared<PrivateFolder>(path_)) {}

void ScratchFolder::keep_file(const std::string& relative_path, std::string_view content) {
  const auto path = fmt::format("{}/{}", path_, relative_path);
  keep(path, {.make = [path, content, is_nested = contains(relative_path, "/")] {
         if (is_nested) ::mkdir(parent_of(path).c_str(), S_IRWXU);
         install_file(path, content);
       }});
}

void ScratchFolder::drop(const std::string& path) {
  const auto entry = entries_.extract(path);
  if (entry && entry.mapped().remove) background_.post(entry.mapped().remove);
}

void ScratchFolder::make(std::function<void(const Result&)> done) {
  const auto make_all = [folder = folder_, entries = entries_, watch = watch_ ? watch_->adder() : nullptr] {
    Result result{.answered = true, .folder = error_of([&] { folder->make(); })};
    bool watched = watch && !result.folder && watch(folder->path());
    for (const auto& [path, entry] : entries) {
      const bool is_inside = path.starts_with(folder->path());
      if (watched && !is_inside) watched = watch(parent_of(path));
      const auto error = is_inside && result.folder ? result.folder : error_of(entry.make);
      if (error) result.failed[path] = error;
    }
    return std::pair(result, watched);
  };
  background_.run(make_all, kFileTimeout, [this, done = std::move(done)](const auto& answer) {
    const auto [result, watched] = answer.value_or(std::pair<Result, bool>());
    if (!answer) handlers_.on_stall(stalled_folder_warning(parent_of(path_)));
    if (!watched || !result.failed.empty()) check_after(watch_ ? kUnwatchedInterval : kWatchAfter);
    done(result);
  });
}

void ScratchFolder::on_deleted(std::string_view name) {
  // The Python hook makes and removes a file of its own in every process.
  if (name.empty() || std::ranges::any_of(entries_, [&](const auto& each) { return base_name(each.first) == name; }))
    check_after(kTimeToClean);
}

void ScratchFolder::check_after(Duration delay) {
  if (removed_) return;
  check_at_ = std::min(check_at_, Clock::now() + delay);
  check_.at(check_at_, [this] {
    check_at_ = kNever;
    if (!watch_) watch_.emplace(loop_, [this](std::string_view name) { on_deleted(name); });
    handlers_.on_cleaned();
    make([](const Result&) {});
  });
}

void ScratchFolder::remove(io::Callback done) {
  removed_ = true;
  check_.cancel();
  const auto remove_all = [folder = folder_] {
    folder->remove();
    return true;
  };
  background_.run(remove_all, kFileTimeout, [done = std::move(done)](const auto&) { done(); });
}

}  // namespace ddp::launcher
