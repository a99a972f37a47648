#include "launcher/doctor/peers.hpp"

#include <poll.h>

#include <algorithm>
#include <system_error>

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "launcher/plan/interfaces.hpp"

namespace ddp::launcher {
namespace {

using Level = Check::Level;

constexpr int kMostPeersTried = 64;
constexpr std::size_t kMostNamed = 6;
constexpr Duration kConnectTimeout = 4s;

/// A connection that is under way.
struct Trial {
  std::string target;
  UniqueFd socket;
  std::string error;
};

/// `offer` is "interface host port", or has less if the node has no such interface.
Trial begin_trial(const std::string& node, const std::string& offer) {
  const auto fields = split(offer, ' ');
  if (fields.size() != 3) return {node, {}, "it has no such interface"};
  Trial trial{fmt::format("{} ({} {})", node, fields[0], fields[1])};
  const auto address = net::Address::parse(fields[1], parse_integer<std::uint16_t>(fields[2]).value_or(0));
  try {
    if (address) trial.socket = net::begin_connect(*address);
  } catch (const std::system_error& error) {
    trial.error = error.code().message();
  }
  return trial;
}

}  // namespace

Peers::Peers(const Environment& environment)
    : rank_(environment.integer("RANK").value_or(0)),
      size_(environment.integer("WORLD_SIZE").value_or(1)),
      store_(environment.get("MASTER_ADDR").value_or(""),
             static_cast<std::uint16_t>(environment.integer("MASTER_PORT").value_or(0)), {.timeout = 2min}),
      names_(all_gather(environment.non_empty("SLURMD_NODENAME").value_or(net::host_name()))) {}

std::vector<std::string> Peers::all_gather(std::string_view text) {
  std::vector<std::string> keys;
  keys.reserve(static_cast<std::size_t>(size_));
  for (int rank = 0; rank < size_; ++rank) keys.push_back(fmt::format("doctor/{}/{}", round_, rank));
  ++round_;
  store_.set(keys.at(static_cast<std::size_t>(rank_)), text);
  return store_.multi_get(keys);
}

Checks Peers::merge(const Checks& own) {
  std::vector<std::pair<std::string, std::vector<std::string>>> nodes_by_line;
  for (int rank = 0; const auto& text : all_gather(encode_checks(own))) {
    for (const auto& line : split(text, '\n')) {
      auto entry = std::ranges::find(nodes_by_line, line, [](const auto& each) { return each.first; });
      if (entry == nodes_by_line.end()) entry = nodes_by_line.insert(entry, {line, {}});
      entry->second.push_back(name(rank));
    }
    ++rank;
  }
  Checks merged;
  for (const auto& [line, nodes] : nodes_by_line) {
    for (auto& check : decode_checks(line)) {
      if (size_ > 1)
        check.text =
            fmt::format("{}: {}", std::ssize(nodes) == size_ ? "all nodes" : list_some(nodes, kMostNamed), check.text);
      merged.push_back(std::move(check));
    }
  }
  return merged;
}

Checks check_agreement(Peers& peers, const Checks& own_facts) {
  std::map<std::string, std::map<int, std::string>> values;
  for (int rank = 0; const auto& text : peers.all_gather(encode_checks(own_facts))) {
    for (const auto& fact : decode_checks(text)) values[fact.subject][rank] = fact.text;
    ++rank;
  }
  Checks checks;
  std::vector<std::string> same;
  for (auto& [subject, by_rank] : values) {
    std::map<std::string, std::vector<std::string>> nodes_by_value;
    for (int rank = 0; rank < peers.size(); ++rank) nodes_by_value[by_rank[rank]].push_back(peers.name(rank));
    if (nodes_by_value.size() == 1) {
      if (!nodes_by_value.contains("")) same.push_back(subject);
      continue;
    }
    std::vector<std::string> parts;
    parts.reserve(nodes_by_value.size());
    for (const auto& [value, nodes] : nodes_by_value)
      parts.push_back(fmt::format("{} on {}", value.empty() ? "none" : value, list_some(nodes, kMostNamed)));
    // Only these two must match for ranks to understand each other.
    const bool fatal = contains(subject, "NCCL") || subject == "PyTorch";
    checks.push_back({fatal ? Level::problem : Level::warning, "Versions",
                      fmt::format("{} differs: {}", subject, join(parts, "; ")),
                      "use one environment, image and kind of node throughout"});
  }
  if (!same.empty()) checks.push_back({Level::ok, "Versions", "the same on all nodes: " + join(same, ", ")});
  return checks;
}

Checks check_reach(Peers& peers, const Environment& environment) {
  const auto facts = read_network_facts(environment);
  const auto listener = net::listen_everywhere(0);  // The kernel completes connections that nobody accepts.
  Checks checks;
  for (const auto& [library, variable, interface] : interfaces_in_use(facts, environment)) {
    const auto own = std::ranges::find(facts.interfaces, interface, &net::InterfaceAddress::interface);
    const auto offers =
        peers.all_gather(own == facts.interfaces.end() ? ""
                                                       : fmt::format("{} {} {}", interface, own->address.host(),
                                                                     net::local_address(listener.get()).port()));
    std::vector<Trial> trials;
    for (int step = 1; step < std::min(peers.size(), kMostPeersTried + 1); ++step) {
      const int peer = (peers.rank() + step) % peers.size();
      trials.push_back(begin_trial(peers.name(peer), offers[static_cast<std::size_t>(peer)]));
    }
    std::map<std::string, std::vector<std::string>> failed;
    for (const auto deadline = Clock::now() + kConnectTimeout; auto& [target, socket, error] : trials) {
      if (socket && !net::wait_until_ready(socket.get(), POLLOUT, deadline)) {
        error = "no answer";
      } else if (const int number = socket ? net::connect_error(socket.get()) : 0; number != 0) {
        error = error_text(number);
      }
      if (!error.empty()) failed[error].push_back(target);
    }
    for (const auto& [error, targets] : failed) {
      checks.push_back(
          {Level::problem, library + " network",
           fmt::format("cannot reach {}: {}", list_some(targets, kMostNamed), error),
           fmt::format("open all TCP ports between the nodes on that network, or set {} to one that joins them",
                       variable)});
    }
    if (failed.empty()) checks.push_back({Level::ok, library + " network", "the other nodes answer on " + interface});
  }
  return peers.merge(checks);  // This also keeps each listener open until all have tried it.
}

}  // namespace ddp::launcher
