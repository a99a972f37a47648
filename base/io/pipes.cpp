#include "base/io/pipes.hpp"

#include <array>
#include <cerrno>

namespace ddp::io {

constexpr std::size_t kPipeReadSize = std::size_t{64} * 1024;
/// More than any pipe holds. Beyond it, we would be chasing a writer.
constexpr std::size_t kLongestCatchUp = std::size_t{1024} * 1024;

PipeReader::PipeReader(EventLoop& loop, UniqueFd fd, Handlers handlers)
    : fd_(std::in_place, loop, std::move(fd)), handlers_(std::move(handlers)) {
  watch();
}

void PipeReader::set_paused(bool paused) {
  if (paused == paused_) return;
  paused_ = paused;
  watch();
}

void PipeReader::catch_up() {
  for (std::size_t total = 0, size = 1; size > 0 && total < kLongestCatchUp; total += size) size = read_some();
}

void PipeReader::watch() {
  if (!fd_ || paused_) return;
  fd_->when_readable([this] {
    if (!paused_) read_some();
    watch();
  });
}

std::size_t PipeReader::read_some() {
  if (!fd_) return 0;
  std::array<char, kPipeReadSize> buffer;
  const ssize_t size = ::read(fd_->fd(), buffer.data(), buffer.size());
  if (size > 0) {
    handlers_.on_bytes({buffer.data(), static_cast<std::size_t>(size)});
    return static_cast<std::size_t>(size);
  }
  if (size == 0 || (errno != EAGAIN && errno != EINTR)) {  // A pseudo-terminal ends with EIO.
    fd_.reset();
    if (handlers_.on_end) handlers_.on_end();
  }
  return 0;
}

PipeWriter::PipeWriter(EventLoop& loop, UniqueFd fd, Callback on_drained)
    : fd_(loop, std::move(fd)), on_drained_(std::move(on_drained)) {}

void PipeWriter::write(std::string_view bytes) {
  const bool was_idle = backlog_.empty();
  backlog_ += bytes;
  if (was_idle) flush();
}

void PipeWriter::flush() {
  const ssize_t written = ::write(fd_.fd(), backlog_.data(), backlog_.size());
  if (written >= 0) {
    backlog_.erase(0, static_cast<std::size_t>(written));
  } else if (errno != EAGAIN && errno != EINTR) {
    backlog_.clear();
  }
  if (backlog_.empty()) return;
  fd_.when_writable([this] {
    flush();
    if (backlog_.empty() && on_drained_) on_drained_();
  });
}

}  // namespace ddp::io
