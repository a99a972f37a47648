#pragma once

#include <map>

#include "base/net/address.hpp"
#include "rendezvous/transport/link.hpp"
#include "rendezvous/transport/protocol_sniffer.hpp"

namespace ddp::meeting {

/// The connections whose handshake is done, by the ids that the membership code knows them by.
class Switchboard {
 public:
  struct Handlers {
    std::function<void(membership::NodeId, const membership::Message&)> on_message;
    std::function<void(membership::NodeId, membership::LinkEnd)> on_closed;
  };

  Switchboard(io::EventLoop& loop, Handlers handlers) : loop_(loop), handlers_(std::move(handlers)) {}

  /// One that this process opened.
  void add(membership::NodeId id, std::unique_ptr<Link> link);
  /// One that another opened. It gets the next even id, and is closed if it does not join in time, or to make room.
  membership::NodeId accept(std::unique_ptr<Link> link);

  /// All do nothing for an id that is gone.
  void send(membership::NodeId id, const membership::Message& message);
  void close(membership::NodeId id);
  /// -1 if it is gone.
  int fd(membership::NodeId id) const;

 private:
  void on_message(membership::NodeId id, const membership::Message& message);
  void lose(membership::NodeId id, membership::LinkEnd how);

  io::EventLoop& loop_;
  Handlers handlers_;
  std::map<membership::NodeId, std::unique_ptr<Link>> links_;
  std::map<membership::NodeId, io::Timer> unjoined_;
  std::size_t most_unjoined_ = most_waiting_callers(1);
  membership::NodeId last_accepted_ = 0;
};

}  // namespace ddp::meeting
