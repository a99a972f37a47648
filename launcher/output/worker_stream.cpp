#include "launcher/output/worker_stream.hpp"

#include <algorithm>

namespace ddp::launcher {

constexpr std::size_t kLongestFilteredLine = std::size_t{64} * 1024;
constexpr std::size_t kMostUnseen = 512;

WorkerStream::WorkerStream(io::EventLoop& loop, Outputs& outputs, Stream stream, Route route, Files files,
                           std::function<void(std::string_view)> on_bytes)
    : console_(outputs.console(stream)),
      file_writer_(outputs.files()),
      route_(std::move(route)),
      files_(std::move(files)),
      on_bytes_(std::move(on_bytes)),
      lines_(kLongestFilteredLine, [this](std::string_view line) { filter(line); }) {
  // Log files should not fill with colour codes, so a teed stream gets a pipe.
  const bool as_terminal = route_.to_console && !route_.to_file && console_.is_terminal();
  auto ends = as_terminal ? open_pseudo_terminal() : open_pipe();
  workers_end_ = std::move(ends.workers);
  our_end_.emplace(loop, std::move(ends.ours),
                   io::PipeReader::Handlers{[this](std::string_view bytes) { pass_on(bytes); }, [this] { finish(); }});
  if (route_.to_console) source_ = console_.open(route_.prefix);
  follow_window_size();
}

WorkerStream::~WorkerStream() {
  catch_up();
  finish();
}

void WorkerStream::resume() {
  if (has_room()) our_end_->set_paused(false);
}

void WorkerStream::stop_pausing() {
  may_pause_ = false;
  resume();
}

void WorkerStream::follow_window_size() {
  if (our_end_->is_open() && console_.is_terminal()) copy_window_size(console_.fd(), our_end_->fd(), route_.prefix);
}

void WorkerStream::follow(Turn turn) {
  if (turn == Turn::began && !source_) {
    source_ = console_.open(route_.prefix);
    console_.write(*source_, std::exchange(unseen_, {}));
  } else if (turn == Turn::answered && source_) {
    console_.note_enter(*source_);
  } else if (turn == Turn::ended && source_ && !route_.to_console) {
    console_.close(*source_);
    source_.reset();
  }
}

/// The launcher may hear of a turn only after it has read the prompt.
void WorkerStream::keep_last_lines(std::string_view bytes) {
  unseen_ += bytes.substr(bytes.size() - std::min(bytes.size(), kMostUnseen));
  if (unseen_.size() <= kMostUnseen) return;
  const auto excess = unseen_.size() - kMostUnseen;
  const auto line_end = unseen_.find('\n', excess - 1);
  unseen_.erase(0, line_end == std::string::npos ? excess : line_end + 1);
}

void WorkerStream::pass_on(std::string_view bytes) {
  on_bytes_(bytes);
  if (files_.log) file_writer_.write(files_.log, std::string(bytes));
  if (files_.filtered) lines_.feed(bytes);
  if (source_) {
    console_.write(*source_, bytes);
  } else {
    keep_last_lines(bytes);
  }
  our_end_->set_paused(!has_room());
}

void WorkerStream::filter(std::string_view line) {
  if (std::ranges::any_of(route_.filters, [&](const auto& text) { return contains(line, text); }))
    file_writer_.write(files_.filtered, fmt::format("{}{}\n", route_.prefix, line));
}

void WorkerStream::finish() {
  lines_.finish();
  const auto source = std::exchange(source_, std::nullopt);
  if (source) console_.close(*source);
}

bool WorkerStream::has_room() const {
  if (!may_pause_) return true;
  return (!source_ || console_.has_room_for(*source_)) && (!files_.log || !file_writer_.congested());
}

}  // namespace ddp::launcher
