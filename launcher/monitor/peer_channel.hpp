#pragma once

#include <functional>

#include "launcher/monitor/peer_messages.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

/// Carries PeerMessages in Posts, in as many pieces as the limit on a message's size calls for.
class PeerChannel {
 public:
  using To = protocol::Post::To;

  explicit PeerChannel(std::function<void(protocol::Message)> send) : send_(std::move(send)) {}

  void send(To to, const PeerMessage& message, protocol::NodeId node = 0) const;

  /// The message, once its last piece has come. One that has lost a piece is dropped.
  std::optional<PeerMessage> receive(const protocol::Post& post);

 private:
  struct Unfinished {
    std::string text;
    int pieces = 0;
  };

  std::function<void(protocol::Message)> send_;
  std::map<protocol::NodeId, Unfinished> unfinished_;
};

}  // namespace ddp::launcher
