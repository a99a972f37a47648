#pragma once

#include <optional>

#include "launcher/output/async_writer.hpp"

namespace ddp::launcher {

/// An AsyncWriter with a bounded backlog. Above one mark it is congested, and streams should stop
/// reading, which makes workers wait as they would on a pipe. Stopping workers cannot be made to wait,
/// so for them it can be told to drop bytes above a higher mark, and to say so.
class BoundedWriter {
 public:
  struct Handlers {
    std::function<void()> on_room;                       ///< No longer congested.
    std::function<void(const std::string&)> on_trouble;  ///< Also told of a long wait in flush().
  };

  BoundedWriter(io::EventLoop& loop, Handlers handlers);

  /// Drops what exceeds all that this many workers can have left in their pipes.
  void allow_dropping(int workers);
  /// Takes effect when there is room, or each attempt would add to the backlog of a stuck destination.
  void forbid_dropping();

  void write(const std::shared_ptr<const Destination>& destination, std::string bytes);
  void create(std::shared_ptr<const Destination> file) { writer_.create(std::move(file)); }
  std::size_t backlog() const { return writer_.backlog(); }
  bool congested() const { return congested_; }

  /// Calls `done` once all is written, or when nothing could be for `timeout`.
  void flush(Duration timeout, io::Callback done);

 private:
  void watch_progress(Duration timeout, Duration stalled_for);
  void report_dropped();

  Handlers handlers_;
  AsyncWriter writer_;
  io::Timer stall_;
  io::Callback on_flushed_;
  std::string name_;  // Of the latest destination.
  std::optional<std::size_t> limit_;
  bool limit_expires_ = false;
  std::size_t dropped_ = 0;
  bool congested_ = false;
};

}  // namespace ddp::launcher
