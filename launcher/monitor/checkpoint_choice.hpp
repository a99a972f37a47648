#pragma once

#include "launcher/checkpoints/catalog.hpp"
#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Agrees on the checkpoint that an attempt starts from. Node rank 0 judges them and moves the torn ones aside. The
/// other nodes then say which they see, and it picks the best that all have. Lost messages are sent again.
class CheckpointChoice {
 public:
  /// Gets the checkpoint's path, if there is one.
  using Done = std::function<void(const std::optional<std::string>&)>;

  CheckpointChoice(AttemptState& attempt, CheckpointCatalog& catalog) : attempt_(attempt), catalog_(catalog) {}
  CheckpointChoice(CheckpointChoice&&) = delete;

  /// If it cannot call back, it ends the job within `join_timeout`.
  void choose(Done done);
  void cancel();

  void receive(const CheckpointOffer& offer);
  void receive(const CheckpointHoldings& holdings);
  void receive(const CheckpointChosen& chosen);

 private:
  bool is_first() const { return attempt_.assignment.node_rank == 0; }
  bool take(const std::optional<InventoryReport>& report);
  void send_until_chosen(PeerChannel::To to, const PeerMessage& message);
  void decide();
  void explain(const Checkpoint* chosen, const std::vector<Checkpoint>& ranked);
  std::string who_lacks(const Checkpoint& checkpoint) const;
  std::string awaited() const;
  void give_up(const std::string& why);

  AttemptState& attempt_;
  CheckpointCatalog& catalog_;
  const Context& context_ = attempt_.context;
  Done done_;
  bool is_reading_ = false;
  std::optional<InventoryReport> report_;
  std::map<int, CheckpointHoldings> holdings_;  // Of the other nodes.
  std::optional<CheckpointChosen> chosen_;
  io::Timer resend_{context_.loop};
  io::Timer remark_{context_.loop};
  io::Timer deadline_{context_.loop};
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
