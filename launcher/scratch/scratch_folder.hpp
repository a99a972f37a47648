#pragma once

#include <map>
#include <system_error>

#include "base/environment.hpp"
#include "base/io/background.hpp"
#include "launcher/output/private_folder.hpp"
#include "launcher/scratch/deletion_watch.hpp"

namespace ddp::launcher {

/// A new name in TMPDIR, or in the usual places if that will not do or does not answer. It blocks for seconds at most,
/// and leaves no thread that could hold a lock across a fork. Throws ThreadError.
std::string choose_scratch_path(const Environment& environment);

/// A private folder for what passes between the launcher and its workers: pipes, and Python files. Cleaners empty /tmp
/// under long jobs, so it knows how to make each entry, and does so again when one is removed. Nothing here blocks.
class ScratchFolder {
 public:
  struct Handlers {
    std::function<void(const std::string&)> on_stall;  ///< With a warning, which it may hear again.
    io::Callback on_cleaned;                           ///< Something may have been removed.
  };

  /// Both run on another thread, one at a time.
  struct Entry {
    /// Makes it unless it is there. Throws std::system_error.
    std::function<void()> make;
    std::function<void()> remove;
  };

  /// What make() came to.
  struct Result {
    bool answered = false;
    std::error_code folder;
    std::map<std::string, std::error_code> failed;  ///< By path.

    /// Why one of the entries whose paths start so is missing, if one is.
    std::error_code error(const std::string& prefix) const;
  };

  ScratchFolder(io::EventLoop& loop, std::string path, Handlers handlers);

  const std::string& path() const { return path_; }

  /// From the next make() on. The path may lie outside the folder.
  void keep(const std::string& path, Entry entry) { entries_[path] = std::move(entry); }
  /// The same for a file in the folder or one level below it. `content` must last for ever.
  void keep_file(const std::string& relative_path, std::string_view content);
  /// Has the entry removed.
  void drop(const std::string& path);

  /// Makes all that is missing, and calls back within kFileTimeout.
  void make(std::function<void(const Result&)> done);

  /// For good. Calls back within kFileTimeout.
  void remove(io::Callback done);

 private:
  void on_deleted(std::string_view name);
  void check_after(Duration delay);

  io::EventLoop& loop_;
  std::string path_;
  Handlers handlers_;
  io::Background background_{loop_};
  std::shared_ptr<PrivateFolder> folder_;  // For the background alone.
  std::map<std::string, Entry> entries_;
  std::optional<DeletionWatch> watch_;
  io::Timer check_{loop_};
  TimePoint check_at_ = kNever;
  bool removed_ = false;
};

}  // namespace ddp::launcher
