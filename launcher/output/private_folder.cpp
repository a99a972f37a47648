#include "launcher/output/private_folder.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "base/text.hpp"

namespace ddp::launcher {

void PrivateFolder::make() {
  int result = ::mkdir(path_.c_str(), S_IRWXU);
  if (result != 0 && errno == ENOENT) {
    std::filesystem::create_directories(std::filesystem::path(path_).parent_path());
    result = ::mkdir(path_.c_str(), S_IRWXU);
  }
  struct stat status{};
  if ((result != 0 && errno != EEXIST) || ::lstat(path_.c_str(), &status) != 0) throw_errno();
  if (result == 0) owner_ = status.st_uid;
  if (owner_ != status.st_uid) throw std::system_error(EEXIST, std::generic_category());
}

void PrivateFolder::remove() const {
  // It gives up at a file that the keeper has just removed.
  constexpr int kMostTries = 100;
  std::error_code error;
  for (int tries = 0; tries < kMostTries; ++tries) {
    std::filesystem::remove_all(path_, error);
    if (error != std::errc::no_such_file_or_directory) return;
  }
}

std::string stalled_folder_warning(const std::string& parent) {
  return fmt::format(
      "{} does not answer. The job goes on; until it does, logs for it wait, and workers start without the files that "
      "they would get there.",
      parent);
}

}  // namespace ddp::launcher
