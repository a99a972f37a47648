#include "rendezvous/protocol/ballot.hpp"

#include <algorithm>

#include "rendezvous/protocol/ranking.hpp"

namespace ddp::membership {
namespace {

/// Every member is told of these, so their number must not grow with the job's.
constexpr std::size_t kMostHeirs = 8;

}  // namespace

Charter Ballot::copy_for(NodeId id) const {
  Charter copy = charter;
  if (const auto own = votes.find(id); own != votes.end()) copy.own_votes = own->second;
  return copy;
}

void seat_members(Ballot& ballot, const std::vector<Seat>& seats) {
  std::vector<NodeInfo> nodes;
  std::vector<const Seat*> heirs;
  const Seat* host = nullptr;
  for (const Seat& seat : seats) {
    nodes.push_back(seat.node);
    if (!seat.leaves) ballot.votes[seat.id] = kVotes;
    if (seat.node.hosts_coordinator()) {
      host = &seat;
    } else if (seat.node.door != 0 && ballot.charter.elective) {
      heirs.push_back(&seat);
    }
  }
  if (ballot.votes.empty()) return;
  (host != nullptr && !host->leaves ? ballot.votes[host->id] : ballot.votes.begin()->second) = kCastingVotes;
  ballot.charter.total_votes = kVotes * static_cast<int>(ballot.votes.size() - 1) + kCastingVotes;

  const auto shared_address = coordinators_address(nodes);
  const auto list = [&](const Seat& seat) {
    const NodeInfo& node = seat.node;
    ballot.charter.contacts.push_back({node.identity, node.name,
                                       on_coordinators_machine(node) ? shared_address : node.own_address, node.door,
                                       seat.leaves ? 0 : ballot.votes.at(seat.id)});
  };
  if (host != nullptr) list(*host);
  // Spread over the ranks, since neighbours tend to share a rack and its fate.
  const auto count = std::min(heirs.size(), kMostHeirs);
  for (std::size_t index = 0; index < count; ++index) list(*heirs[index * heirs.size() / count]);
}

}  // namespace ddp::membership
