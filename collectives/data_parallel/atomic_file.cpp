#include "collectives/data_parallel/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/unique_fd.hpp"

namespace ddp::detail {
namespace {

void require(bool succeeded) {
  if (!succeeded) throw_errno();
}

}  // namespace

FileReplacement::FileReplacement(std::filesystem::path file)
    : file_(std::move(file)),
      folder_(file_.has_parent_path() ? file_.parent_path() : "."),
      draft_name_(file_.string() + ".partial") {
  std::filesystem::create_directories(folder_);
  ::unlink(draft_name_.c_str());
  // Such a file gets its name only when it is complete, so a writer that is killed leaves nothing. NFS has none.
  draft_.reset(::open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
  if (!draft_) open_named_draft();
}

FileReplacement::~FileReplacement() {
  if (is_named_) ::unlink(draft_name_.c_str());
}

void FileReplacement::open_named_draft() {
  draft_.reset(::open(draft_name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  require(static_cast<bool>(draft_));
  is_named_ = true;
}

/// Where a link is refused, or there is no /proc, it takes a copy.
void FileReplacement::name_draft() {
  require(::fsync(draft_.get()) == 0);
  const auto handle = fmt::format("/proc/self/fd/{}", draft_.get());
  is_named_ = ::linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, draft_name_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (is_named_) return;
  const UniqueFd unnamed = std::move(draft_);
  open_named_draft();
  require(::lseek(unnamed.get(), 0, SEEK_SET) == 0);
  const int error = read_pieces(unnamed.get(), [&](std::string_view bytes) { write(bytes); });
  if (error != 0) throw std::system_error(error, std::generic_category());
}

void FileReplacement::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(draft_.get(), bytes.data(), bytes.size());
    require(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void FileReplacement::commit() {
  if (!is_named_) name_draft();
  require(::fsync(draft_.get()) == 0);
  draft_.reset();
  require(::rename(draft_name_.c_str(), file_.c_str()) == 0);
  is_named_ = false;
  // Makes the rename durable, on the file systems that can.
  const UniqueFd directory(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory) ::fsync(directory.get());
}

std::optional<InputFile> InputFile::open(const std::filesystem::path& file) {
  InputFile input;
  input.file_.reset(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!input.file_ && errno == ENOENT) return std::nullopt;
  struct stat status{};
  require(input.file_ && ::fstat(input.file_.get(), &status) == 0);
  if (S_ISDIR(status.st_mode)) throw std::system_error(std::make_error_code(std::errc::is_a_directory));
  input.size_ = static_cast<std::uint64_t>(status.st_size);
  return input;
}

void InputFile::read(std::uint64_t offset, std::span<char> bytes) const {
  for (std::size_t filled = 0; filled < bytes.size();) {
    const ssize_t count =
        ::pread(file_.get(), &bytes[filled], bytes.size() - filled, static_cast<off_t>(offset + filled));
    if (count == 0) throw std::system_error(std::make_error_code(std::errc::io_error));  // It has shrunk.
    require(count > 0 || errno == EINTR);
    if (count > 0) filled += static_cast<std::size_t>(count);
  }
}

}  // namespace ddp::detail
