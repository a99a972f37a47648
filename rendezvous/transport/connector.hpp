#pragma once

#include <list>

#include "base/io/background.hpp"
#include "base/net/resolve.hpp"
#include "rendezvous/protocol/search.hpp"
#include "rendezvous/transport/client_handshake.hpp"
#include "rendezvous/transport/listeners.hpp"

namespace ddp::transport {

/// Finds out who has the port, and gives "port 29400 is in use by ...", with the remedy.
void explain_busy_port(io::Background& background, std::uint16_t port, std::function<void(const std::string&)> done);

/// Carries out Calls: it looks the name up, takes the endpoint if that is this machine's, and otherwise dials.
class Connector {
 public:
  /// Each call ends in one of these, from the loop.
  struct Handlers {
    std::function<void(protocol::LinkId)> on_founded;
    std::function<void(protocol::LinkId, std::unique_ptr<Link>, const protocol::Welcome&)> on_welcome;
    std::function<void(protocol::LinkId, std::string why, bool port_closed)> on_failure;
    std::function<void(protocol::LinkId, protocol::Verdict)> on_refusal;
  };

  Connector(io::EventLoop& loop, const Endpoint& endpoint, std::string node_name, Listeners& listeners,
            Handlers handlers);

  void call(const protocol::Call& call);
  void cancel(protocol::LinkId link) { calls_.erase(link); }

  /// Opens a listener at the entry of the endpoint's list that is this machine, if one is.
  void claim_alternative();

  /// For a wait at an endpoint that not every address of this machine leads to, or else nothing.
  std::string address_advice() const;

 private:
  struct Dialling {
    explicit Dialling(io::EventLoop& loop) : start(loop), background(loop) {}
    io::Timer start;
    io::Background background;
    std::optional<ClientHandshake> handshake;
  };

  void begin(const protocol::Call& call);
  const HostPorts* place_of(const protocol::Call& call) const;
  void on_resolved(const protocol::Call& call, const net::Resolution& resolution);
  bool try_founding(protocol::LinkId link);
  void dial(const protocol::Call& call, std::vector<net::Address> addresses);
  void blame_port_holder(protocol::LinkId link, bool port_closed);
  void fail(protocol::LinkId link, std::string why, bool port_closed);
  void refuse(protocol::LinkId link, protocol::Verdict verdict);

  io::EventLoop& loop_;
  const Endpoint& endpoint_;
  std::string node_name_;
  Listeners& listeners_;
  Handlers handlers_;
  std::map<protocol::LinkId, Dialling> calls_;
  std::list<io::Background> alternative_look_ups_;
  bool on_loopback_ = false;
  bool port_busy_ = false;
  std::string busy_advice_;
};

}  // namespace ddp::transport
