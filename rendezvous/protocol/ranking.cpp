#include "rendezvous/protocol/ranking.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/net/address.hpp"
#include "base/text.hpp"

namespace ddp::protocol {
namespace {

bool is_loopback(const std::string& host) {
  const auto address = net::Address::parse(host);
  return address && address->is_loopback();
}

}  // namespace

bool on_coordinators_machine(const NodeInfo& node) { return node.hosts_coordinator() || is_loopback(node.own_address); }

std::string coordinators_address(std::span<const NodeInfo> group) {
  std::string best = group.front().own_address;
  for (const auto& node : group) {
    if (!on_coordinators_machine(node)) return node.dialled_address;
    if (!node.hosts_coordinator()) best = node.dialled_address;
  }
  return best;
}

std::vector<std::size_t> rank_order(std::span<const NodeInfo> nodes, std::size_t survivors) {
  std::vector<std::size_t> order(nodes.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  if (std::ranges::all_of(nodes, [](const NodeInfo& node) { return node.scheduler_order.has_value(); })) {
    std::ranges::stable_sort(order, {}, [&](std::size_t index) { return *nodes[index].scheduler_order; });
  } else {
    std::ranges::stable_sort(std::span(order).subspan(survivors), [&](std::size_t left, std::size_t right) {
      if (nodes[left].hosts_coordinator() != nodes[right].hosts_coordinator()) return nodes[left].hosts_coordinator();
      return natural_less(nodes[left].name, nodes[right].name);
    });
  }

  std::set<int> claimed;
  for (const auto& node : nodes) {
    if (node.node_rank) claimed.insert(*node.node_rank);
  }
  std::vector<int> place(nodes.size());
  int gap = 0;
  for (const auto index : order) {
    while (claimed.contains(gap)) ++gap;
    place[index] = nodes[index].node_rank ? *nodes[index].node_rank : gap++;
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return place[index]; });
  return order;
}

std::vector<Assignment> assign(std::span<const NodeInfo> group, Assignment common) {
  for (const auto& node : group)
    common.failed_networks.insert(node.failed_networks.begin(), node.failed_networks.end());
  const auto shared_address = coordinators_address(group);
  const auto address_of = [&](const NodeInfo& node) {
    if (!node.chosen_address.empty()) return node.chosen_address;
    return on_coordinators_machine(node) ? shared_address : node.own_address;
  };
  const NodeInfo& first = group.front();
  const bool store_beside_coordinator = first.chosen_address.empty() && on_coordinators_machine(first);

  std::vector<Assignment> assignments;
  std::map<std::string, int> role_sizes;
  int world_size = 0;
  for (const auto& node : group) {
    auto assignment = common;
    assignment.node_rank = static_cast<int>(assignments.size());
    assignment.node_count = static_cast<int>(group.size());
    assignment.first_rank = world_size;
    assignment.first_role_rank = role_sizes[node.role];
    assignment.own_address = address_of(node);
    // The address that a node has dialled is known to work for that node, whatever the others use.
    assignment.store_address =
        store_beside_coordinator && !on_coordinators_machine(node) ? node.dialled_address : address_of(first);
    assignments.push_back(std::move(assignment));
    world_size += node.workers;
    role_sizes[node.role] += node.workers;
  }
  for (std::size_t index = 0; index < group.size(); ++index) {
    assignments[index].world_size = world_size;
    assignments[index].role_size = role_sizes[group[index].role];
  }
  return assignments;
}

}  // namespace ddp::protocol
