#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "base/io/event_loop.hpp"

namespace ddp::io {

/// A buffered stream socket. An idle one holds no buffer. One whose peer does not read stops reading in turn, so the
/// peer cannot make it grow without limit, unless it is told to keep_reading().
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    /// Returns how many bytes it took. It may leave some only while congested(); they come again later.
    std::function<std::size_t(std::string_view)> on_data;
    /// Called once, after the peer has closed and every byte has been through on_data.
    std::function<void()> on_closed;
    /// Optional. Hears the memory held for unread input and unsent output, when a flush finds it changed.
    /// Shared strings are left to their owner to count. It must not use or drop the connection.
    std::function<void(std::size_t)> on_held;
  };

  /// Dropping the pointer closes the socket. Handlers may do so.
  static std::shared_ptr<Connection> open(EventLoop& loop, UniqueFd socket, Handlers handlers);
  Connection(EventLoop& loop, UniqueFd socket, Handlers handlers);

  /// Queue bytes. They leave at flush(), or when on_data returns.
  void write(std::string_view bytes);
  void write(std::shared_ptr<const std::string> bytes);
  void flush();
  /// Flushes, and tells the peer that nothing follows once all has left.
  void finish();

  /// For a peer that does the same, where both could otherwise stop for ever. The owner must bound the backlog.
  void keep_reading() { keeps_reading_ = true; }
  /// Resets a TCP connection, even if another process has the socket open too. on_closed follows.
  void abort();

  /// Whether it ended in a reset or another error, before the peer had closed its side.
  bool is_broken() const { return broken_; }
  std::size_t backlog() const { return backlog_; }
  bool congested() const;
  int fd() const { return socket_.fd(); }

 private:
  struct Piece {
    std::shared_ptr<const std::string> bytes;
    std::size_t cost;
  };

  void seal(std::shared_ptr<const std::string> bytes, std::size_t copied);
  void seal_tail();
  void read();
  void deliver(std::string_view bytes);
  void resume();
  bool send_some(std::string_view bytes);

  Watched socket_;
  Handlers handlers_;
  std::string unread_;
  std::list<Piece> sealed_;  // Sent first, oldest first.
  std::string tail_;         // Sent after sealed_.
  std::size_t sent_of_first_ = 0;
  std::size_t backlog_ = 0;
  std::size_t sealed_cost_ = 0;
  std::size_t reported_held_ = 0;
  bool paused_ = false;
  bool peer_finished_ = false;
  bool unwritable_ = false;
  bool finishing_ = false;
  bool keeps_reading_ = false;
  bool broken_ = false;
};

}  // namespace ddp::io
