#pragma once

#include <map>

#include "rendezvous/protocol/configuration.hpp"

namespace ddp::protocol {

/// One configuration on its way to being enacted.
struct Ballot {
  Configuration configuration;
  std::map<NodeId, int> votes;  ///< Of its members.
  std::set<NodeId> asked;       ///< Those, and the members of the configurations before it.
  std::set<NodeId> awaited;     ///< Have yet to confirm this stage.
  bool starts_attempt = false;

  Configuration copy_for(NodeId id) const;
};

struct BallotMember {
  NodeId id;
  NodeInfo node;
  bool leaves = false;  ///< Only the coordinator's node is listed while it leaves, so that its end can be noted.
};

/// Gives `voters` their votes in the ballot, and picks its contacts among them. They must be in rank order.
void assign_votes(Ballot& ballot, const std::vector<BallotMember>& voters);

}  // namespace ddp::protocol
