#pragma once

#include "base/environment.hpp"
#include "base/net/address.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

/// What decides which interfaces Gloo and NCCL pick when they are left alone.
struct NetworkFacts {
  std::vector<net::InterfaceAddress> interfaces;
  std::vector<net::Address> host_name_addresses;
  std::optional<std::string> nccl_file_interfaces;
};

/// Reads them. May block for a second or two on the name server.
NetworkFacts read_network_facts(const Environment& environment);

struct InterfacePick {
  std::string library;
  std::string variable;
  std::string interface;
};

/// What Gloo and NCCL would use with this environment. The interface is empty if the user's choice matches none.
std::vector<InterfacePick> interfaces_in_use(const NetworkFacts& facts, const Environment& environment);

/// On the coordinator's node: its address on the interface that each library would pick.
protocol::Welcome offer_default_networks(const NetworkFacts& facts, const Environment& environment);

/// On another node, whose connection to `coordinator` leaves from `own_address`: the libraries whose pick
/// here does not reach their pick there. It tries, which may block for a second for each.
std::set<std::string> test_default_networks(const protocol::Welcome& offer, const std::string& own_address,
                                            const net::Address& coordinator, const NetworkFacts& facts,
                                            const Environment& environment);

struct InterfaceChoice {
  Environment::Variables variables;
  std::string explanation;  ///< Empty if no variable is needed.
};

/// Points the libraries whose default network has failed for some node at the interface of the
/// assignment's own address, which is known to work. With `address_was_chosen`, it does so for both.
/// What the user has set stands, and so does NCCL's pick of an InfiniBand interface.
InterfaceChoice choose_interfaces(const protocol::Assignment& assignment, bool address_was_chosen,
                                  const NetworkFacts& facts, const Environment& environment);

}  // namespace ddp::launcher
