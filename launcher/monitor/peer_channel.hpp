#pragma once

#include <functional>

#include "launcher/monitor/peer_messages.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

/// Carries Notes in Posts, in as many pieces as the limit on a message's size calls for.
class Mailbox {
 public:
  using To = membership::Post::To;

  explicit Mailbox(std::function<void(membership::Message)> send) : send_(std::move(send)) {}

  void send(To to, const Note& note, membership::NodeId node = 0) const;

  /// The note, once its last piece has come. One that has lost a piece is dropped.
  std::optional<Note> receive(const membership::Post& post);

 private:
  struct Unfinished {
    std::string text;
    int pieces = 0;
  };

  std::function<void(membership::Message)> send_;
  std::map<membership::NodeId, Unfinished> unfinished_;
};

}  // namespace ddp::launcher
