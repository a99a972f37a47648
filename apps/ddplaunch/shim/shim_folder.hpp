#pragma once

// The folder that `ddplaunch shim` puts on PYTHONPATH and PATH. It holds a sitecustomize.py and a link from `torchrun`
// to this program. Processes under the shim know such a folder by its name.

#include "base/environment.hpp"
#include "launcher/output/private_folder.hpp"

namespace ddp::cli {

/// Owns one. All methods block.
class ShimFolder {
 public:
  /// Throws LaunchError.
  explicit ShimFolder(const Environment& environment);
  ShimFolder(ShimFolder&&) = delete;
  ~ShimFolder() { remove(); }

  const std::string& path() const { return folder_.path(); }
  /// False if a cleaner has been at it.
  bool is_whole() const;
  bool was_used() const;
  void remove() const { folder_.remove(); }

 private:
  launcher::PrivateFolder folder_;
};

bool is_shim_folder(std::string_view path);

/// With `folder` first in the search path of that name.
Environment with_first(const Environment& environment, const std::string& variable, const std::string& folder);

/// With no shim's folder in the search path of that name, and without the variable if nothing else is in it.
Environment without_shims(const Environment& environment, const std::string& variable);

/// Tells each shim that this process is under that it has caught a call of torchrun.
void mark_shims_used(const Environment& environment);

}  // namespace ddp::cli
