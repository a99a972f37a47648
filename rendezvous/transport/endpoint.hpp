#pragma once

#include "base/net/address.hpp"
#include "base/time.hpp"
#include "rendezvous/transport/secret.hpp"

namespace ddp::transport {

/// A host, and the ports at which it may listen. It takes the first that is free.
struct HostPorts {
  std::string host;
  std::vector<std::uint16_t> ports;

  /// "host:port".
  std::string text() const { return ports.empty() ? host : net::host_and_port(host, ports.front()); }
};

/// Where a job's nodes meet, who hosts that place, and whom it lets in. For a job of one node, the place is the
/// store's, with a port if that is fixed.
struct Endpoint : HostPorts {
  enum class Hosting { if_address_is_local, always, never };

  std::string job;
  /// Nodes there do not start the job, but tell newcomers where its coordinator is.
  std::vector<HostPorts> alternatives;
  Hosting hosting = Hosting::if_address_is_local;
  std::optional<Secret> secret;
  bool launcher_hosts_store = true;
  std::optional<std::size_t> store_memory_limit;
  Duration close_timeout = 2s;  ///< How long the host waits for the others to hear the verdict.
};

}  // namespace ddp::transport
