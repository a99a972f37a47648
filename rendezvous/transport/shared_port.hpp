#pragma once

#include "base/io/listener.hpp"
#include "base/net/address.hpp"
#include "rendezvous/transport/endpoint.hpp"
#include "rendezvous/transport/protocol_sniffer.hpp"

namespace ddp::transport {

/// One job's claim on an endpoint's port.
///
/// Jobs with different ids may share the port. Each has a handover socket, an abstract Unix socket named
/// after port and id, which also settles which launcher on this machine has the listener for that job. One of them
/// listens and passes the others' connections to their handover sockets; when it exits, another takes over.
/// Established connections never depend on another job's process.
class SharedPort {
 public:
  enum class Claim { granted, job_hosted_already, port_busy, undecided };
  enum class Sharing { allowed, forbidden };

  struct Handlers {
    ProtocolSniffer::Handlers callers;  ///< Agents of this job only.
    std::function<void(const std::string&)> on_trouble;
  };

  /// Without an address it listens on all.
  SharedPort(io::EventLoop& loop, const Endpoint& endpoint, std::optional<net::Address> address, Handlers handlers);

  /// Tries the ports in turn; one that is the only choice may be shared. Throws std::system_error if a port can
  /// never be had.
  Claim claim(const std::vector<std::uint16_t>& ports);

  const std::optional<net::Address>& address() const { return address_; }
  std::uint16_t port() const { return port_; }
  /// Whether this job is the one that listens, and so can serve its store there.
  bool listens() const { return listener_.has_value(); }
  /// As long as any process has these open, the listener does not look closed.
  std::vector<int> descriptors() const;

  void drop_silent() { sniffer_.drop_silent(); }

 private:
  /// Contested: another job is trying for the port, and may yet find it busy.
  enum class PortState { opened, shared, busy, contested };

  Claim claim_port(std::uint16_t port, Sharing sharing);
  PortState open_port();
  bool watch_port_owner(const std::string& name);
  void take_over();
  void read_handovers();
  void route(UniqueFd socket, const protocol::Hello& hello);

  io::EventLoop& loop_;
  std::string job_;
  bool names_job_;  // To callers that ask for another.
  std::optional<net::Address> address_;
  Handlers handlers_;
  std::uint16_t port_ = 0;
  std::optional<io::Watched> handover_socket_;
  UniqueFd port_lock_;  // Declared before the listener, so that the port is free by the time the lock is.
  UniqueFd alias_;
  std::optional<io::Listener> listener_;
  std::optional<io::Watched> port_owner_;  // Turns readable when the job that listens has gone.
  io::Timer retry_;
  ProtocolSniffer sniffer_;
};

}  // namespace ddp::transport
