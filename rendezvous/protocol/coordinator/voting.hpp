#pragma once

#include <map>

#include "rendezvous/protocol/configuration.hpp"
#include "rendezvous/protocol/coordinator/attempts.hpp"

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

/// Has the nodes store each new group, and the verdict, before the coordinator acts on it.
class Voting {
 public:
  Voting(JobState& job, Attempts& attempts) : job_(job), attempts_(attempts) {}

  const std::optional<Ballot>& ballot() const { return ballot_; }
  /// Whether the last configuration is another coordinator's, or has members that have gone.
  bool is_stale() const { return is_stale_; }
  void mark_stale() { is_stale_ = true; }

  void open(const std::vector<NodeId>& members, bool starts_attempt);
  void send_ballot(NodeId id);
  void on_confirm(NodeId id, const Confirm& confirm);
  void forget(NodeId id);
  void advance();
  void drop();
  /// Puts the job's verdict to the vote, and then announces it.
  void close_job();

 private:
  void announce_verdict();

  JobState& job_;
  Attempts& attempts_;
  std::optional<Ballot> ballot_;
  bool is_stale_ = true;
};

}  // namespace ddp::protocol
