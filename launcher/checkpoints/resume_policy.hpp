#pragma once

#include <optional>
#include <set>

#include "launcher/checkpoints/checkpoint.hpp"

namespace ddp::launcher {

/// Remembers which checkpoints attempts have failed to start from. Pure.
///
/// That is not kept for the next launch: the cause may have been a typo, and the newest would then stay unused.
class ResumePolicy {
 public:
  /// The complete ones, best first: from the newest to the oldest, but those that are passed over come last.
  std::vector<Checkpoint> rank(const std::vector<JudgedCheckpoint>& oldest_first) const;
  bool passes_over(const Checkpoint& checkpoint) const { return passed_over_.contains(key_of(checkpoint)); }

  /// Null for an attempt that starts from nothing.
  void started_from(const Checkpoint* checkpoint);
  void stepped();
  void failed();

 private:
  using Key = std::pair<std::string, std::uint64_t>;
  static Key key_of(const Checkpoint& checkpoint) { return {checkpoint.name, checkpoint.fingerprint}; }

  std::optional<Key> current_;
  bool has_stepped_ = false;
  int failures_ = 0;
  std::set<Key> passed_over_;
};

}  // namespace ddp::launcher
