#pragma once

#include "rendezvous/protocol/coordinator/job_state.hpp"

namespace ddp::protocol {

/// Runs a group's attempt from opening the store to its outcome, and decides between a restart and a verdict.
class Attempts {
 public:
  explicit Attempts(JobState& job) : job_(job) {}

  void open_store();
  void order_store();
  void on_store_opened(const StoreOpened& store);
  void on_done(NodeId id, const Done& done);
  void on_abort(const Abort& abort);
  void on_restart(const Restart& restart);
  void relay(NodeId from, Post post);
  void stop(Stop order);
  void annul();
  /// To be called once no node is busy.
  void conclude();
  void next_round(AttemptOver over);
  void decide(Verdict verdict);
  void release_holders();

 private:
  void restart_or_fail();
  void replace_with_spare(NodeId id);

  JobState& job_;
  std::optional<AttemptOver> last_over_;
};

}  // namespace ddp::protocol
