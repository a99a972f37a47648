#pragma once

#include "rendezvous/protocol/messages.hpp"

namespace ddp::protocol {

/// Decides when an elected coordinator takes over from one that is only silent. Pure.
///
/// Taking over ends the predecessor's attempt, whose workers are merely paused. So until that gains something the
/// successor defers: it grants no lease, enacts nothing, and steps down if the predecessor turns up.
class Succession {
 public:
  explicit Succession(std::string identity) : identity_(std::move(identity)) {}

  void note(const Join& join);
  /// For an attempt that another coordinator started.
  void note(const Done& done);

  bool defers(const ConfigurationLog& configurations) const;
  /// Whether the predecessor's attempt may have succeeded, so that another could run a finished program again.
  bool may_have_finished(const ConfigurationLog& configurations) const;
  void take_over(const ConfigurationLog& configurations) { replaced_.insert(configurations.latest()->author); }

 private:
  std::string identity_;
  std::set<std::string> replaced_;  // Coordinators that are not waited for.
  int finished_attempt_ = -1;       // The last in which some node's workers all succeeded.
  int broken_attempt_ = -1;         // The last that is known to have no future.
};

}  // namespace ddp::protocol
