#pragma once

#include "launcher/monitor/attempt_state.hpp"
#include "launcher/pace/slow_rank.hpp"

namespace ddp::launcher {

/// On node rank 0, takes all nodes' steps. When ranks lag, it profiles the job for a moment and says why.
class PaceMonitor {
 public:
  explicit PaceMonitor(AttemptState& attempt) : attempt_(attempt) {}

  void receive(const StepBatch& batch);
  /// Adds what sets the pace now.
  void describe(NodeView& node) const;

 private:
  /// It lasts while the same ranks lag.
  struct Suspicion {
    std::vector<int> ranks;
    TimePoint since;
    TimePoint next_profile;
    Profile profile;
    int looks = 0;
  };

  void judge();
  void take_profile();
  void on_profile(const JobView& job);
  void note_pattern();

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  Pace pace_{attempt_.assignment.world_size};
  std::optional<Suspicion> suspicion_;
  std::map<std::vector<int>, Finding> explained_;  // So that a lag that comes and goes is profiled once.
  std::string pattern_rule_;
  std::int64_t pattern_since_ = 0;
  bool is_profiling_ = false;
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
