#pragma once

#include "rendezvous/protocol/coordinator/voting.hpp"
#include "rendezvous/protocol/suspension.hpp"

namespace ddp::protocol {

/// Waits for enough nodes, forms a group of them, and interrupts an attempt when the group can grow.
class Gathering {
 public:
  Gathering(JobState& job, Attempts& attempts, Voting& voting) : job_(job), attempts_(attempts), voting_(voting) {}

  void gather();
  void consider_growing();
  /// What that node is waiting for, or nothing if it is at work.
  std::string describe_wait(NodeId id) const;
  TimePoint next_deadline() const { return job_.first_ahead({job_.not_before, give_up_at_, last_call_ends_}); }
  void excuse(Duration suspension) { postpone(give_up_at_, suspension); }
  void cancel_join_timeout() { give_up_at_ = kNever; }

 private:
  void form_group();

  JobState& job_;
  Attempts& attempts_;
  Voting& voting_;
  TimePoint give_up_at_ = kNever;
  TimePoint last_call_ends_ = kNever;
};

}  // namespace ddp::protocol
