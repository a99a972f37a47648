#pragma once

#include <map>

#include "rendezvous/protocol/configuration.hpp"

namespace ddp::membership {

/// One charter on its way to being enacted.
struct Ballot {
  Charter charter;
  std::map<NodeId, int> votes;  ///< Of its members.
  std::set<NodeId> asked;       ///< Those, and the members of the charters before it.
  std::set<NodeId> awaited;     ///< Have yet to confirm this stage.
  bool starts_attempt = false;

  Charter copy_for(NodeId id) const;
};

struct Seat {
  NodeId id;
  NodeInfo node;
  bool leaves = false;  ///< Only the coordinator's node is listed while it leaves, so that its end can be noted.
};

/// Gives `seats` their votes in the ballot, and picks its contacts among them. They must be in rank order.
void seat_members(Ballot& ballot, const std::vector<Seat>& seats);

}  // namespace ddp::membership
