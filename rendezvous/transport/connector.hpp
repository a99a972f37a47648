#pragma once

#include <list>

#include "base/io/background.hpp"
#include "base/net/resolve.hpp"
#include "rendezvous/protocol/search.hpp"
#include "rendezvous/transport/client_handshake.hpp"
#include "rendezvous/transport/listeners.hpp"

namespace ddp::meeting {

/// Finds out who has the port, and gives "port 29400 is in use by ...", with the remedy.
void explain_busy_port(io::Background& background, std::uint16_t port, std::function<void(const std::string&)> done);

/// Carries out Calls: it looks the name up, takes the endpoint if that is this machine's, and otherwise dials.
class Caller {
 public:
  /// Each call ends in one of these, from the loop.
  struct Handlers {
    std::function<void(membership::NodeId)> on_founded;
    std::function<void(membership::NodeId, std::unique_ptr<Link>, const membership::Welcome&)> on_welcome;
    std::function<void(membership::NodeId, std::string why, bool closed_door)> on_failure;
    std::function<void(membership::NodeId, membership::Verdict)> on_refusal;
  };

  Caller(io::EventLoop& loop, const Endpoint& endpoint, std::string node_name, Doors& doors, Handlers handlers);

  void call(const membership::Call& call);
  void cancel(membership::NodeId link) { calls_.erase(link); }

  /// Opens a door at the entry of the endpoint's list that is this machine, if one is.
  void claim_alternative();

  /// For a wait at an endpoint that not every address of this machine leads to, or else nothing.
  std::string address_advice() const;

 private:
  struct Dialling {
    explicit Dialling(io::EventLoop& loop) : start(loop), background(loop) {}
    io::Timer start;
    io::Background background;
    std::optional<Dialer> dialer;
  };

  void begin(const membership::Call& call);
  const Place* place_of(const membership::Call& call) const;
  void on_resolved(const membership::Call& call, const net::Resolution& resolution);
  bool try_founding(membership::NodeId link);
  void dial(const membership::Call& call, std::vector<net::Address> addresses);
  void blame_port_holder(membership::NodeId link, bool closed_door);
  void fail(membership::NodeId link, std::string why, bool closed_door);
  void refuse(membership::NodeId link, membership::Verdict verdict);

  io::EventLoop& loop_;
  const Endpoint& endpoint_;
  std::string node_name_;
  Doors& doors_;
  Handlers handlers_;
  std::map<membership::NodeId, Dialling> calls_;
  std::list<io::Background> alternative_look_ups_;
  bool on_loopback_ = false;
  bool port_busy_ = false;
  std::string busy_advice_;
};

}  // namespace ddp::meeting
