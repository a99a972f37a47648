#pragma once

#include "base/io/pipes.hpp"
#include "base/text.hpp"
#include "launcher/output/outputs.hpp"
#include "launcher/output/routing.hpp"
#include "launcher/output/terminal.hpp"

namespace ddp::launcher {

/// Reads one stream of one worker and passes it on by its Route. While a destination has no room it
/// does not read, so the worker waits and nothing is lost.
class WorkerStream {
 public:
  struct Files {
    std::shared_ptr<const Destination> log;       ///< May be null.
    std::shared_ptr<const Destination> filtered;  ///< May be null.
  };

  /// `on_bytes` sees all that is read. Throws std::system_error.
  WorkerStream(io::EventLoop& loop, Outputs& outputs, Stream stream, Route route, Files files,
               std::function<void(std::string_view)> on_bytes);
  WorkerStream(WorkerStream&&) = delete;
  /// Passes on what is still to be read.
  ~WorkerStream();

  UniqueFd take_workers_end() { return std::move(workers_end_); }

  /// Reads again if it had paused and there is room.
  void resume();
  /// From now on it never pauses, so that a stuck console cannot keep a worker from saving.
  void stop_pausing();
  /// Reads all that has been written so far, room or not.
  void catch_up() { our_end_->catch_up(); }
  void follow_window_size();

  /// While its worker has the terminal, a stream that is hidden from the console is shown, from its last few lines on.
  void follow(Turn turn);

 private:
  void pass_on(std::string_view bytes);
  void keep_last_lines(std::string_view bytes);
  void filter(std::string_view line);
  void finish();
  bool has_room() const;

  Console& console_;
  BoundedWriter& file_writer_;
  Route route_;
  Files files_;
  std::function<void(std::string_view)> on_bytes_;
  LineSplitter lines_;
  UniqueFd workers_end_;
  std::optional<io::PipeReader> our_end_;
  std::optional<LineMux::SourceId> source_;
  std::string unseen_;
  bool may_pause_ = true;
};

}  // namespace ddp::launcher
