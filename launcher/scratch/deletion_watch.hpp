#pragma once

#include <string>

#include "base/io/pipes.hpp"

namespace ddp::launcher {

/// Tells when something is removed from a folder, through inotify.
class DeletionWatch {
 public:
  /// `on_deleted` gets the entry's name, or nothing if it was the folder itself or is not known. It must not destroy
  /// the watch.
  DeletionWatch(io::EventLoop& loop, std::function<void(std::string_view)> on_deleted);

  /// A function for any thread, since it blocks, that adds a folder and gives whether it could. The user's limits
  /// may allow none.
  std::function<bool(const std::string&)> adder() const;

 private:
  void on_events(std::string_view rest);

  std::shared_ptr<const UniqueFd> inotify_;
  std::optional<io::PipeReader> events_;
  std::function<void(std::string_view)> on_deleted_;
};

}  // namespace ddp::launcher
