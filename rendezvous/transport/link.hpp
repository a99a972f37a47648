#pragma once

#include "base/io/connection.hpp"
#include "rendezvous/protocol/codec.hpp"

namespace ddp::transport {

/// A connection that carries membership messages. Either handler may destroy it.
///
/// It always reads. When its peer does not, it drops Posts and in the end breaks, so its memory is bounded.
class Link {
 public:
  struct Handlers {
    std::function<void(const protocol::Message&)> on_message;
    /// The peer closed, or sent something that is not a message. Nothing follows, and end() tells which.
    std::function<void()> on_closed;
  };

  /// Until trust(), the peer may send nothing larger than `size_limit`.
  Link(io::EventLoop& loop, UniqueFd socket, Handlers handlers, std::size_t size_limit);
  Link(Link&&) = delete;
  /// Resets the connection if a message is unsent, since a bare close would say that this launcher has ended.
  ~Link();

  void set_handlers(Handlers handlers) { *handlers_ = std::move(handlers); }
  void trust() { size_limit_ = protocol::kMaxMessageSize; }
  void send(const protocol::Message& message);
  protocol::LinkEnd end() const;
  int fd() const { return connection_->fd(); }

 private:
  void on_data(std::string_view bytes);

  std::shared_ptr<Handlers> handlers_;  // Its expiry tells on_data that a handler has destroyed the link.
  std::shared_ptr<io::Connection> connection_;
  std::string received_;
  std::size_t size_limit_;
  std::size_t queued_essentials_ = 0;  // Bytes other than Posts, since the backlog was last empty.
};

}  // namespace ddp::transport
