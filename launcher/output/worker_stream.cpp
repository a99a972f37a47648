#include "launcher/output/worker_stream.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "launcher/output/terminal.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kReadSize = std::size_t{64} * 1024;
/// The largest pipe that a worker can ask for. Beyond it, we would be chasing a child that still writes.
constexpr std::size_t kLongestCatchUp = std::size_t{1024} * 1024;

}  // namespace

WorkerStream::WorkerStream(io::EventLoop& loop, Outputs& outputs, Stream stream, Route route, Files files,
                           std::function<void(std::string_view)> on_bytes)
    : console_(outputs.console(stream)),
      file_writer_(outputs.files()),
      route_(std::move(route)),
      files_(std::move(files)),
      on_bytes_(std::move(on_bytes)) {
  // Log files should not fill with colour codes, so a teed stream gets a pipe.
  const bool as_terminal = route_.to_console && !route_.to_file && console_.is_terminal();
  auto ends = as_terminal ? open_pseudo_terminal(console_.fd()) : open_pipe();
  workers_end_ = std::move(ends.workers);
  our_end_.emplace(loop, std::move(ends.ours));
  our_end_->when_readable([this] { on_readable(); });
  if (route_.to_console) source_ = console_.open(route_.prefix);
}

WorkerStream::~WorkerStream() {
  catch_up();
  finish();
}

void WorkerStream::resume() {
  if (!paused_ || !our_end_ || !has_room()) return;
  paused_ = false;
  our_end_->when_readable([this] { on_readable(); });
}

void WorkerStream::stop_pausing() {
  may_pause_ = false;
  resume();
}

void WorkerStream::catch_up() {
  for (std::size_t total = 0, size = 1; size > 0 && total < kLongestCatchUp; total += size) size = read_some();
}

void WorkerStream::follow_window_size() {
  if (our_end_ && console_.is_terminal()) copy_window_size(console_.fd(), our_end_->fd());
}

void WorkerStream::on_readable() {
  read_some();
  paused_ = true;
  resume();
}

std::size_t WorkerStream::read_some() {
  if (!our_end_) return 0;
  std::array<char, kReadSize> buffer;
  const ssize_t size = ::read(our_end_->fd(), buffer.data(), buffer.size());
  if (size > 0) {
    pass_on({buffer.data(), static_cast<std::size_t>(size)});
    return static_cast<std::size_t>(size);
  }
  if (size == 0 || (errno != EAGAIN && errno != EINTR)) finish();  // A pseudo-terminal ends with EIO.
  return 0;
}

void WorkerStream::pass_on(std::string_view bytes) {
  on_bytes_(bytes);
  if (files_.log) file_writer_.write(files_.log, std::string(bytes));
  if (files_.filtered) filter(bytes);
  if (source_) console_.write(*source_, bytes);
}

void WorkerStream::filter(std::string_view bytes) {
  while (!bytes.empty()) {
    const auto end = std::min(bytes.find('\n'), bytes.size());
    unfiltered_line_ += bytes.substr(0, std::min(end, kReadSize - unfiltered_line_.size()));
    if (end == bytes.size()) return;
    bytes.remove_prefix(end + 1);
    const auto line = std::exchange(unfiltered_line_, {});
    if (std::ranges::any_of(route_.filters, [&](const auto& text) { return contains(line, text); })) {
      file_writer_.write(files_.filtered, fmt::format("{}{}\n", route_.prefix, line));
    }
  }
}

void WorkerStream::finish() {
  our_end_.reset();
  if (!unfiltered_line_.empty()) filter("\n");
  if (const auto source = std::exchange(source_, std::nullopt)) console_.close(*source);
}

bool WorkerStream::has_room() const {
  if (!may_pause_) return true;
  return (!source_ || console_.has_room_for(*source_)) && (!files_.log || !file_writer_.congested());
}

}  // namespace ddp::launcher
