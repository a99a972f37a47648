#pragma once

#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Under --checkpoints, has every rank's Python handler for a signal run after the same step.
///
/// In a round, each node first tells its ranks to wait at their next step, and then says how far they have come. Node
/// rank 0 picks the step after the furthest. python/signals.py holds each handler back until then, or until the round
/// is over.
class StepSignals {
 public:
  explicit StepSignals(AttemptState& attempt);
  StepSignals(StepSignals&&) = delete;

  /// For a signal that this node's workers are to get.
  void set_on_forward(std::function<void(int signal)> on_forward) { on_forward_ = std::move(on_forward); }

  /// The launcher has got it. All nodes forward it once, however many of them get it.
  void forward(int signal);
  void stop(const protocol::Stop& stop);
  /// Handlers run at once from now on, since the ranks may never reach another step.
  void turn_off();

  void receive(const SignalRound& round);
  void receive(const StepsReached& reached, protocol::NodeId sender);
  void receive(const SignalStep& order);

 private:
  struct Round {
    int number = 0;
    int signal = 0;  // While it is under way.
    std::optional<std::int64_t> step;
    TimePoint began_at;
    bool awaits_own_copy = false;  // Another node began it, and the same signal may yet come to this launcher.
    bool has_next = false;
  };
  struct Tally {
    int number = 0;
    std::set<protocol::NodeId> nodes;
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    std::int64_t most = 0;
  };

  void begin(int key, int signal);
  void check();
  bool is_over(const Round& round, TimePoint now);
  std::pair<std::int64_t, std::int64_t> step_range();

  AttemptState& attempt_;
  StepPages& pages_ = attempt_.sampler.step_pages();
  bool is_on_ = attempt_.context.checkpoints != nullptr;
  std::function<void(int)> on_forward_;
  std::map<int, Round> rounds_;  // Both by SignalRound::signal.
  std::map<int, Tally> tallies_;
  io::Timer timer_{attempt_.context.loop};
};

}  // namespace ddp::launcher
