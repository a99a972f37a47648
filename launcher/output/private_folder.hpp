#pragma once

// What the log folder and the scratch folder have in common.

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/time.hpp"

namespace ddp::launcher {

/// How long the launcher waits for a file system before it goes on without.
inline constexpr Duration kFileTimeout = 3s;

/// A folder that only its owner can enter. Its methods block.
class PrivateFolder {
 public:
  explicit PrivateFolder(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }

  /// Makes it and its parents, unless it is there. Another user's, which may have taken the name after a cleaner, is
  /// refused. Throws std::system_error.
  void make();

  /// With all that it holds.
  void remove() const;

 private:
  std::string path_;
  std::optional<uid_t> owner_;  // As the file system tells it, which may map users.
};

/// The warning that a folder of ours in `parent` has stalled. It is the same for both, so that it can be said once.
std::string stalled_folder_warning(const std::string& parent);

}  // namespace ddp::launcher
