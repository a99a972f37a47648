#include "launcher/output/open_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

/// fstat would make NFS send all that is buffered to the server.
bool is_deleted(const UniqueFd& file) {
  struct statx status{};
  return ::statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK, &status) == 0 &&
         (status.stx_mask & STATX_NLINK) != 0 && status.stx_nlink == 0;
}

}  // namespace

int OpenFile::descriptor(const std::function<UniqueFd()>& open) {
  if (!fd_ || is_deleted(fd_)) {
    fd_ = open();
    ends_in_torn_line_ = false;
  }
  // A file system that copies on write may have had no room even for the cut. The next line must not join the rest.
  if (ends_in_torn_line_ && ::write(fd_.get(), "\n", 1) != 1) throw_errno();
  ends_in_torn_line_ = false;
  return fd_.get();
}

void OpenFile::take_back_torn_line(std::string_view written) {
  const auto torn = std::ssize(written.substr(written.rfind('\n') + 1));
  if (torn > 0) ends_in_torn_line_ = ::ftruncate(fd_.get(), ::lseek(fd_.get(), 0, SEEK_END) - torn) != 0;
}

}  // namespace ddp::launcher
