#pragma once

#include "launcher/diagnosis/collective_timeout.hpp"
#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Finds out which rank never arrived at a collective that has timed out, before the ranks are stopped. All that waited
/// fail at about the same time, and a poll from each node would flood the coordinator. So the first node to see a
/// timeout polls, and tells the others what it has found.
class TimeoutPoll {
 public:
  explicit TimeoutPoll(AttemptState& attempt) : attempt_(attempt) {}

  /// Calls back when there is a finding, or without one after some seconds.
  void explain(const CollectiveTimeout& timeout, int rank, io::Callback done);
  void receive(TimeoutPollBegun);
  void receive(TimeoutExplained explained);

  const std::optional<protocol::Finding>& finding() const { return finding_; }

 private:
  enum class Phase { idle, polling, over };

  void finish();

  AttemptState& attempt_;
  Phase phase_ = Phase::idle;
  std::optional<protocol::Finding> finding_;
  std::vector<io::Callback> waiting_;
  io::Timer deadline_{attempt_.context.loop};
};

}  // namespace ddp::launcher
