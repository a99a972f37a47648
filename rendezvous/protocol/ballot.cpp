#include "rendezvous/protocol/ballot.hpp"

#include <algorithm>

#include "rendezvous/protocol/ranking.hpp"

namespace ddp::protocol {
namespace {

/// Every member is told of these, so their number must not grow with the job's.
constexpr std::size_t kMostHeirs = 8;

}  // namespace

Configuration Ballot::copy_for(NodeId id) const {
  Configuration copy = configuration;
  if (const auto own = votes.find(id); own != votes.end()) copy.own_votes = own->second;
  return copy;
}

void assign_votes(Ballot& ballot, const std::vector<BallotMember>& voters) {
  std::vector<NodeInfo> nodes;
  std::vector<const BallotMember*> heirs;
  const BallotMember* host = nullptr;
  for (const BallotMember& member : voters) {
    nodes.push_back(member.node);
    if (!member.leaves) ballot.votes[member.id] = kVotes;
    if (member.node.hosts_coordinator()) {
      host = &member;
    } else if (member.node.listen_port != 0 && ballot.configuration.elective) {
      heirs.push_back(&member);
    }
  }
  if (ballot.votes.empty()) return;
  (host != nullptr && !host->leaves ? ballot.votes[host->id] : ballot.votes.begin()->second) = kCastingVotes;
  ballot.configuration.total_votes = kVotes * static_cast<int>(ballot.votes.size() - 1) + kCastingVotes;

  const auto shared_address = coordinators_address(nodes);
  const auto list = [&](const BallotMember& member) {
    const NodeInfo& node = member.node;
    ballot.configuration.contacts.push_back({node.identity, node.name,
                                             on_coordinators_machine(node) ? shared_address : node.own_address,
                                             node.listen_port, member.leaves ? 0 : ballot.votes.at(member.id)});
  };
  if (host != nullptr) list(*host);
  // Spread over the ranks, since neighbours tend to share a rack and its fate.
  const auto count = std::min(heirs.size(), kMostHeirs);
  for (std::size_t index = 0; index < count; ++index) list(*heirs[index * heirs.size() / count]);
}

}  // namespace ddp::protocol
