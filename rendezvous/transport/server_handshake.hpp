#pragma once

#include "base/net/address.hpp"
#include "rendezvous/transport/link.hpp"
#include "rendezvous/transport/protocol_sniffer.hpp"
#include "rendezvous/transport/secret.hpp"

namespace ddp::transport {

/// Sends one small message on a new socket, which has room for it.
void reply(const UniqueFd& socket, const protocol::Message& message);

/// The host's half of the handshake that follows a Hello. The caller proves the secret first, so a stranger
/// learns nothing that it could test guesses against.
class ServerHandshake {
 public:
  /// None may destroy this object.
  struct Handlers {
    std::function<protocol::Welcome(const net::Address& caller)> make_welcome;
    /// The link has no handlers yet.
    std::function<void(std::unique_ptr<Link>, const protocol::Hello&)> on_admitted;
    /// For a few of the callers that are refused, each minute.
    std::function<void(const std::string&)> on_trouble;
  };

  ServerHandshake(io::EventLoop& loop, std::optional<Secret> secret, Handlers handlers)
      : loop_(loop), secret_(secret), handlers_(std::move(handlers)) {}

  void greet(UniqueFd socket, const protocol::Hello& hello);

 private:
  struct Pending {
    Pending(io::EventLoop& loop, protocol::Hello its_hello) : deadline(loop), hello(std::move(its_hello)) {}
    io::Timer deadline;
    protocol::Hello hello;
    std::string nonce;
    std::unique_ptr<Link> link;
  };

  void on_response(std::uint64_t id, const protocol::Message& message);
  void admit(std::unique_ptr<Link> link, const protocol::Hello& hello, std::string proof);
  void refuse(Link& link, const std::string& reason);

  io::EventLoop& loop_;
  std::optional<Secret> secret_;
  Handlers handlers_;
  std::map<std::uint64_t, Pending> callers_;
  std::size_t most_ = most_waiting_callers(1);
  std::uint64_t next_id_ = 0;
  int refusals_ = 0;
  TimePoint minute_ends_;
};

}  // namespace ddp::transport
