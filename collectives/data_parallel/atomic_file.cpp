#include "collectives/data_parallel/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.hpp"
#include "base/unique_fd.hpp"

namespace ddp::detail {
namespace {

void require(bool succeeded) {
  if (!succeeded) throw_errno();
}

void write_durably(const UniqueFd& file, std::string_view bytes) {
  require(static_cast<bool>(file));
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    require(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  require(::fsync(file.get()) == 0);
}

/// The file gets its name only when it is complete, so a writer that is killed leaves nothing. Not on NFS.
bool write_unnamed_then_link(const std::filesystem::path& folder, const std::string& name, std::string_view bytes) {
  const UniqueFd file(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (!file) return false;
  write_durably(file, bytes);
  const auto handle = fmt::format("/proc/self/fd/{}", file.get());
  return ::linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

void replace_file(const std::filesystem::path& file, std::string_view bytes) {
  const auto folder = file.has_parent_path() ? file.parent_path() : ".";
  std::filesystem::create_directories(folder);
  const auto draft = file.string() + ".partial";
  ::unlink(draft.c_str());
  try {
    if (!write_unnamed_then_link(folder, draft, bytes)) {
      write_durably(UniqueFd(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)), bytes);
    }
    require(::rename(draft.c_str(), file.c_str()) == 0);
  } catch (const std::system_error&) {
    ::unlink(draft.c_str());
    throw;
  }
  // Makes the rename durable, on the file systems that can.
  const UniqueFd directory(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory) ::fsync(directory.get());
}

std::optional<std::string> read_file(const std::filesystem::path& file) {
  const UniqueFd input(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!input && errno == ENOENT) return std::nullopt;
  struct stat status{};
  require(input && ::fstat(input.get(), &status) == 0);
  std::string bytes(static_cast<std::size_t>(status.st_size), '\0');
  for (std::size_t filled = 0; filled < bytes.size();) {
    const ssize_t count = ::read(input.get(), &bytes[filled], bytes.size() - filled);
    require(count >= 0 || errno == EINTR);
    if (count == 0) bytes.resize(filled);
    if (count > 0) filled += static_cast<std::size_t>(count);
  }
  return bytes;
}

}  // namespace ddp::detail
