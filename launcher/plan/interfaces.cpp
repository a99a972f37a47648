#include "launcher/plan/interfaces.hpp"

#include <poll.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "base/net/resolve.hpp"
#include "base/net/socket.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kOwnNameTimeout = 2s;
constexpr Duration kProbeTimeout = 1s;

std::optional<std::string> nccl_interfaces_in(const std::string& path) {
  constexpr std::string_view kKey = "NCCL_SOCKET_IFNAME=";  // NCCL's reader is no more lenient.
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(kKey)) return line.substr(kKey.size());
  }
  return std::nullopt;
}

std::string interface_of(const std::string& host, const NetworkFacts& facts) {
  const auto found = std::ranges::find(facts.interfaces, host, [](const auto& own) { return own.address.host(); });
  return found == facts.interfaces.end() ? "" : found->interface;
}

/// Gloo takes the first address of the host's name that it can bind, and loopback if there is none.
std::string gloos_pick(const NetworkFacts& facts) {
  for (const auto& address : facts.host_name_addresses) {
    if (address.is_loopback()) break;
    if (auto interface = interface_of(address.host(), facts); !interface.empty()) return interface;
  }
  return "lo";
}

/// NCCL takes the first ib* interface, else the first that is not loopback or a container bridge.
std::string nccls_pick(const NetworkFacts& facts) {
  std::string ordinary;
  for (const auto& [name, address] : facts.interfaces) {
    if (name.starts_with("ib")) return name;
    const bool last_resort = name.starts_with("lo") || name.starts_with("docker");
    if (ordinary.empty() && !last_resort) ordinary = name;
  }
  return ordinary.empty() ? "lo" : ordinary;
}

/// The first interface that a list of prefixes allows. "^" before it excludes them, and "=" makes them whole names.
std::string first_allowed(std::string_view list, const NetworkFacts& facts) {
  const bool excludes = list.starts_with('^');
  list.remove_prefix(excludes ? 1 : 0);
  const bool exact = list.starts_with('=');
  const auto names = split(list.substr(exact ? 1 : 0), ',');
  for (const auto& own : facts.interfaces) {
    const auto matches = [&](const std::string& name) {
      return exact ? own.interface == name : own.interface.starts_with(name);
    };
    if (std::ranges::any_of(names, matches) != excludes) return own.interface;
  }
  return {};
}

/// The picks that are ours to change.
std::vector<InterfacePick> open_picks(const NetworkFacts& facts, const Environment& environment) {
  std::vector<InterfacePick> picks = {{"Gloo", "GLOO_SOCKET_IFNAME", gloos_pick(facts)}};
  if (auto interface = nccls_pick(facts); !facts.nccl_file_interfaces && !interface.starts_with("ib")) {
    picks.push_back({"NCCL", "NCCL_SOCKET_IFNAME", std::move(interface)});
  }
  std::erase_if(picks, [&](const InterfacePick& pick) { return environment.non_empty(pick.variable).has_value(); });
  return picks;
}

/// Our end's address on a connection to another machine, or nothing if that does not answer.
std::string source_of_connection(const std::string& host, std::uint16_t port) {
  const auto address = net::Address::parse(host, port);
  if (!address || net::is_local(*address)) return {};
  try {
    const auto socket = net::begin_connect(*address);
    auto source = net::local_address(socket.get()).host();
    if (!net::wait_until_ready(socket.get(), POLLOUT, Clock::now() + kProbeTimeout)) return {};
    // The coordinator may listen on one address only, and a refusal shows as well that packets pass both ways.
    const int error = net::connect_error(socket.get());
    return error == 0 || error == ECONNREFUSED ? source : "";
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace

NetworkFacts read_network_facts(const Environment& environment) {
  const auto own_file =
      environment.non_empty("NCCL_CONF_FILE").value_or(environment.get("HOME").value_or("") + "/.nccl.conf");
  NetworkFacts facts{.interfaces = net::interface_addresses(), .nccl_file_interfaces = nccl_interfaces_in(own_file)};
  if (!facts.nccl_file_interfaces) facts.nccl_file_interfaces = nccl_interfaces_in("/etc/nccl.conf");
  if (!environment.non_empty("GLOO_SOCKET_IFNAME")) {
    facts.host_name_addresses = net::resolve(net::host_name(), Clock::now() + kOwnNameTimeout).addresses;
  }
  return facts;
}

std::vector<InterfacePick> interfaces_in_use(const NetworkFacts& facts, const Environment& environment) {
  const auto gloo = environment.non_empty("GLOO_SOCKET_IFNAME");
  auto nccl = environment.non_empty("NCCL_SOCKET_IFNAME");
  if (!nccl) nccl = facts.nccl_file_interfaces;
  return {{"Gloo", "GLOO_SOCKET_IFNAME", gloo ? first_allowed('=' + *gloo, facts) : gloos_pick(facts)},
          {"NCCL", "NCCL_SOCKET_IFNAME", nccl ? first_allowed(*nccl, facts) : nccls_pick(facts)}};
}

protocol::Welcome offer_default_networks(const NetworkFacts& facts, const Environment& environment) {
  protocol::Welcome offer;
  for (const auto& pick : open_picks(facts, environment)) {
    const auto own = std::ranges::find(facts.interfaces, pick.interface, &net::InterfaceAddress::interface);
    if (own != facts.interfaces.end() && !own->address.is_loopback())
      offer.networks[pick.library] = own->address.host();
  }
  return offer;
}

std::set<std::string> test_default_networks(const protocol::Welcome& offer, const std::string& own_address,
                                            const net::Address& coordinator, const NetworkFacts& facts,
                                            const Environment& environment) {
  std::map<std::string, std::string> source_for = {{coordinator.host(), own_address}};
  std::set<std::string> failed;
  for (const auto& pick : open_picks(facts, environment)) {
    const auto offered = offer.networks.find(pick.library);
    const auto theirs = offered == offer.networks.end() ? "" : offered->second;
    if (!source_for.contains(theirs)) source_for[theirs] = source_of_connection(theirs, coordinator.port());
    if (interface_of(source_for[theirs], facts) != pick.interface) failed.insert(pick.library);
  }
  return failed;
}

InterfaceChoice choose_interfaces(const protocol::Assignment& assignment, bool address_was_chosen,
                                  const NetworkFacts& facts, const Environment& environment) {
  const auto working = interface_of(assignment.own_address, facts);
  if (working.empty() || working == "lo") return {};
  // NCCL takes its value as a prefix unless it starts with "=".
  const bool is_prefix = std::ranges::any_of(facts.interfaces, [&](const auto& other) {
    return other.interface != working && other.interface.starts_with(working);
  });

  InterfaceChoice choice;
  std::vector<std::string> settings;
  for (const auto& [library, variable, interface] : open_picks(facts, environment)) {
    if (interface == working || !(address_was_chosen || assignment.failed_networks.contains(library))) continue;
    choice.variables[variable] = fmt::format("{}{}", library == "NCCL" && is_prefix ? "=" : "", working);
    // TensorPipe, under PyTorch's RPC, goes by the host's name as Gloo does.
    if (library == "Gloo" && !environment.non_empty("TP_SOCKET_IFNAME")) choice.variables["TP_SOCKET_IFNAME"] = working;
    settings.push_back(
        fmt::format("{}={} ({} would use {})", variable, choice.variables[variable], library, interface));
  }
  if (!settings.empty()) {
    choice.explanation =
        fmt::format("other nodes reach this one at {}, so setting {}", assignment.own_address, join(settings, " and "));
  }
  return choice;
}

}  // namespace ddp::launcher
