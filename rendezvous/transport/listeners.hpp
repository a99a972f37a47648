#pragma once

#include "rendezvous/transport/endpoint.hpp"
#include "rendezvous/transport/shared_port.hpp"

namespace ddp::transport {

/// Everywhere that one launcher listens for others: the endpoint if it is this node's, and ports of its own at which
/// it can be asked to succeed the coordinator. Once open, a listener stays open, since a closed one tells others that
/// the launcher is dead.
class Listeners {
 public:
  /// `narrow`: nobody needs an address that the endpoint does not name.
  Listeners(io::EventLoop& loop, const Endpoint& endpoint, bool narrow, SharedPort::Handlers handlers);

  /// Throws std::system_error if a port can never be had.
  SharedPort::Claim claim_endpoint();
  /// Null unless that was granted.
  SharedPort* endpoint() { return primary_ ? &*primary_ : nullptr; }

  /// For a place that is known to be this machine. A node has one at most.
  void claim_alternative(const HostPorts& place);

  /// A free port on that address, or on all. 0 if none is to be had.
  std::uint16_t open_own(const std::optional<net::Address>& address);

  /// Whether only this machine can reach them.
  bool are_confined() const;
  /// Whether none can be reached at another address than that.
  bool are_only_at(const net::Address& address) const;
  std::vector<int> descriptors() const;

  /// For good, when the launcher's part has ended.
  void close();

 private:
  std::optional<net::Address> address_for(const HostPorts& place) const;
  std::vector<std::optional<net::Address>> addresses() const;

  io::EventLoop& loop_;
  const Endpoint& endpoint_;
  bool narrow_;
  SharedPort::Handlers handlers_;
  std::optional<SharedPort> primary_;
  std::optional<SharedPort> side_;
  ProtocolSniffer sniffer_;
  bool closed_ = false;
  std::map<std::string, io::Listener> own_;  // By address.
};

}  // namespace ddp::transport
