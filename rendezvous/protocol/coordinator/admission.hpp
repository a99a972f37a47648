#pragma once

#include "rendezvous/protocol/coordinator/gathering.hpp"
#include "rendezvous/protocol/coordinator/liveness.hpp"

namespace ddp::protocol {

/// Takes in a node that is new or has dialled again: learns what it knows of the job, and repeats what it has missed.
class Admission {
 public:
  Admission(JobState& job, Attempts& attempts, Voting& voting, Gathering& gathering, Liveness& liveness)
      : job_(job), attempts_(attempts), voting_(voting), gathering_(gathering), liveness_(liveness) {}

  void on_join(LinkId link, const Join& join);

 private:
  bool add(LinkId link, const Join& join);
  void learn_past(NodeId id, const Join& join);
  bool resume(NodeId id, const Assignment& part);
  void repeat_orders(NodeId id, const Join& join);

  JobState& job_;
  Attempts& attempts_;
  Voting& voting_;
  Gathering& gathering_;
  Liveness& liveness_;
};

}  // namespace ddp::protocol
