#pragma once

#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Looks at the other ranks before they are stopped, for an error whose cause lies with one of them: a collective that
/// has timed out, or tensors of different sizes. Many ranks then fail at about the same time, and a poll from each node
/// would flood the coordinator. So the first node to see such an error polls, and tells the others what it has found.
class FailurePoll {
 public:
  explicit FailurePoll(AttemptState& attempt) : attempt_(attempt) {}

  /// Calls back when there is a finding, or without one after some seconds. For any other error, it does so at once.
  void explain(const std::string& error, int rank, io::Callback done);
  void receive(FailurePollBegun);
  void receive(FailureExplained explained);

  const std::optional<FailureExplained>& result() const { return result_; }

 private:
  enum class Phase { idle, polling, over };

  void finish();

  AttemptState& attempt_;
  Phase phase_ = Phase::idle;
  std::optional<FailureExplained> result_;
  std::vector<io::Callback> waiting_;
  io::Timer deadline_{attempt_.context.loop};
};

}  // namespace ddp::launcher
