#pragma once

#include "base/io/background.hpp"
#include "launcher/output/bounded_writer.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// The run's folder, laid out as torchrun's: <log-dir>/<run id>_<random>/attempt_<n>/<local rank>/.
/// Without --log-dir it is a temporary one, removed at the end unless keep() is called.
///
/// Only the constructor blocks. Whatever is needed is made anew if a cleaner has removed it. Callbacks come from the
/// loop within kFileTimeout, or at once if there is no folder.
class LogFolder {
 public:
  struct Handlers {
    std::function<void(const std::string&)> on_trouble;    ///< It may hear the same again.
    std::function<void(const std::string&)> on_temporary;  ///< What is to be removed, whenever that changes.
  };

  enum class Content { bytes, whole_lines };

  struct File {
    std::string content;
    std::chrono::system_clock::time_point written;
  };

  /// Throws LaunchError if a --log-dir cannot be made. Later trouble, or a stall, costs only files.
  LogFolder(io::EventLoop& loop, BoundedWriter& writer, const JobSpec& spec, const Environment& environment,
            Handlers handlers);

  /// Empty if there is no folder, as with --log-dir /dev/null.
  const std::string& path() const { return path_; }
  void keep();
  void keep_for_output() {
    keep();
    holds_output_ = true;
  }
  /// Whether workers' streams go there.
  bool holds_output() const { return holds_output_; }
  bool kept() const { return !path_.empty() && !temporary_; }
  /// Whether the folder was there when it last answered.
  bool exists() const { return exists_; }

  /// Whether settle() has had no answer.
  bool is_unsettled() const { return unsettled_; }

  /// Makes an attempt's sub-folders, and tells whether they are there.
  void make_folders(std::vector<std::string> relative_paths, std::function<void(bool)> done);
  /// Makes those of the last call again.
  void restore();

  /// A file for the writer to append to, or null. It is created in its turn there.
  std::shared_ptr<const Destination> open(const std::string& relative_path, Content content = Content::bytes);

  /// Gives a file new content in one step, or leaves it as it is. `content` is called on another thread.
  void replace(const std::string& relative_path, std::function<std::string()> content);

  /// Gives a regular file of up to 4 MiB, or nothing.
  void read(const std::string& relative_path, std::function<void(std::optional<File>)> done);

  /// At the job's end: makes sure that a kept folder exists, and removes any other for good.
  void settle(io::Callback done);

 private:
  class Tree;

  void note_stall() const;

  BoundedWriter& writer_;
  Handlers handlers_;
  io::Background background_;
  std::string parent_;
  std::string path_;
  std::shared_ptr<Tree> tree_;
  std::vector<std::string> sub_folders_;
  bool temporary_ = false;
  bool holds_output_ = false;
  bool exists_ = false;
  bool unsettled_ = false;
  bool complained_ = false;
};

}  // namespace ddp::launcher
