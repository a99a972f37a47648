#pragma once

// Who gets which rank, and by which address nodes reach each other.

#include <span>

#include "rendezvous/protocol/job.hpp"

namespace ddp::protocol {

/// Puts a group in rank order, as indices into `nodes`, whose first `survivors` are in their earlier order.
///
/// --node-rank decides, and nodes without one fill the gaps. They go by the scheduler's order if all
/// have one; otherwise survivors come first, then the coordinator's host, then names in natural order.
std::vector<std::size_t> rank_order(std::span<const NodeInfo> nodes, std::size_t survivors);

/// Such a node's own connection says nothing of how other machines reach it.
bool on_coordinators_machine(const NodeInfo& node);

/// An address at which some node has reached the coordinator's machine, from outside if any has.
std::string coordinators_address(std::span<const NodeInfo> group);

/// Completes `common` with the ranks and addresses of each node of a group that is in rank order.
std::vector<Assignment> assign(std::span<const NodeInfo> group, Assignment common);

}  // namespace ddp::protocol
