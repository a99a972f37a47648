#pragma once

#include "rendezvous/protocol/coordinator/voting.hpp"

namespace ddp::protocol {

/// Lets nodes go, and ends the attempt or the job if it depended on them.
class Departures {
 public:
  Departures(JobState& job, Attempts& attempts, Voting& voting) : job_(job), attempts_(attempts), voting_(voting) {}

  void on_leave(NodeId id, const Leave& leave);
  void on_withdraw(NodeId id, const std::string& reason);
  /// `how` follows the node's name in messages. `is_dead`: its workers are known to have ended.
  void remove(NodeId id, const std::string& how, bool is_dead);
  bool host_is_leaving() const { return host_is_leaving_; }

 private:
  void depart(NodeId id, const std::string& what_happened, bool may_return = false);

  JobState& job_;
  Attempts& attempts_;
  Voting& voting_;
  bool host_is_leaving_ = false;
};

}  // namespace ddp::protocol
