#pragma once

// The two ends of a byte stream on the event loop. Connection takes only sockets.

#include <optional>
#include <string>

#include "base/io/event_loop.hpp"

namespace ddp::io {

/// Reads a pipe or a pseudo-terminal. Its handlers must not destroy it.
class PipeReader {
 public:
  struct Handlers {
    std::function<void(std::string_view)> on_bytes;
    Callback on_end;  ///< Optional.
  };

  PipeReader(EventLoop& loop, UniqueFd fd, Handlers handlers);

  void set_paused(bool paused);
  /// Reads what has been written so far, paused or not.
  void catch_up();

  bool is_open() const { return fd_.has_value(); }
  int fd() const { return fd_ ? fd_->fd() : -1; }

 private:
  void watch();
  std::size_t read_some();

  std::optional<Watched> fd_;
  Handlers handlers_;
  bool paused_ = false;
};

/// Writes to a pipe without blocking. Once nobody reads that, bytes are dropped. SIGPIPE must be blocked.
class PipeWriter {
 public:
  /// `on_drained` runs, on the loop, whenever a backlog has gone.
  PipeWriter(EventLoop& loop, UniqueFd fd, Callback on_drained = {});

  void write(std::string_view bytes);
  bool has_backlog() const { return !backlog_.empty(); }

 private:
  void flush();

  Watched fd_;
  Callback on_drained_;
  std::string backlog_;
};

}  // namespace ddp::io
