#include "collectives/tcp/listener.hpp"

#include <cstdlib>
#include <set>

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "collectives/core/failure.hpp"

namespace ddp::detail::tcp {
namespace {

/// The address of the store connection, unless that is loopback while a peer's is not: the store's own host may
/// reach it that way. Then it is the address that routes to that peer.
std::string reachable_address(const RankTable& rank_table) {
  const auto& own = rank_table.member(rank_table.rank).address;
  if (!net::Address::parse(own).value().is_loopback()) return own;
  for (const auto& member : rank_table.members) {
    const auto peer = net::Address::parse(member.address, 1);
    if (!peer || peer->is_loopback()) continue;
    const UniqueFd socket(::socket(peer->family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));  // Connecting it sends nothing.
    if (::connect(socket.get(), peer->raw(), peer->raw_size()) == 0) return net::local_address(socket.get()).host();
  }
  return own;
}

std::string address_of_interface(const std::string& wanted) {
  std::set<std::string> names;
  for (const auto& [interface, address] : net::interface_addresses()) {
    if (address.is_link_local()) continue;
    if (interface == wanted) return address.host();
    names.insert(interface);
  }
  throw Failure::own(fmt::format("GLOO_SOCKET_IFNAME names '{}', but the interfaces that are up on {} are {}", wanted,
                                 net::host_name(), join({names.begin(), names.end()}, ", ")));
}

}  // namespace

UniqueFd open_listener(const RankTable& rank_table) {
  const char* variable = std::getenv("GLOO_SOCKET_IFNAME");
  const auto interfaces = split(variable != nullptr ? variable : "", ',');
  const auto host = interfaces.empty() ? reachable_address(rank_table) : address_of_interface(interfaces.front());
  try {
    return net::listen_on(net::Address::parse(host).value());
  } catch (const std::system_error& error) {
    throw Failure::own(
        fmt::format("cannot listen on {}: {}; set GLOO_SOCKET_IFNAME to an interface that the other nodes can reach",
                    host, error.code().message()));
  }
}

}  // namespace ddp::detail::tcp
