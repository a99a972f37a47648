#pragma once

#include <map>

#include "rendezvous/transport/link.hpp"
#include "rendezvous/transport/protocol_sniffer.hpp"

namespace ddp::transport {

/// The connections whose handshake is done, by the ids that the membership code knows them by.
class LinkTable {
 public:
  struct Handlers {
    std::function<void(protocol::LinkId, const protocol::Message&)> on_message;
    std::function<void(protocol::LinkId, protocol::LinkEnd)> on_closed;
  };

  LinkTable(io::EventLoop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {}

  /// One that this process opened.
  void add(protocol::LinkId id, std::unique_ptr<Link> link);
  /// One that another opened. It gets the next even id, and is closed if it does not join in time, or to make room.
  protocol::LinkId accept(std::unique_ptr<Link> link);

  /// All do nothing for an id that is gone.
  void send(protocol::LinkId id, const protocol::Message& message);
  void close(protocol::LinkId id);
  /// -1 if it is gone.
  int fd(protocol::LinkId id) const;

 private:
  void on_message(protocol::LinkId id, const protocol::Message& message);
  void lose(protocol::LinkId id, protocol::LinkEnd how);

  io::EventLoop& loop_;
  Handlers handlers_;
  std::map<protocol::LinkId, std::unique_ptr<Link>> links_;
  std::map<protocol::LinkId, io::Timer> unjoined_;
  std::size_t most_unjoined_ = most_waiting_callers(1);
  protocol::LinkId last_accepted_ = 0;
};

}  // namespace ddp::transport
