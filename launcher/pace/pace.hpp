#pragma once

#include "launcher/pace/step_history.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

/// The same ranks come last, step after step.
struct Lag {
  std::vector<int> ranks;
  double seconds = 0;  ///< That a usual step would be shorter by, if they were as quick as the rest.
  double step = 0;     ///< A usual step.
  int late_steps = 0;
  int steps = 0;

  double share() const { return seconds / step; }
};

/// Finds out what sets the pace of an attempt, from how long each rank waits in each step. Pure.
///
/// Ranks that train in step all have the same rate. What tells them apart is that the last to arrive waits least.
class Pace {
 public:
  explicit Pace(int world_size) : world_size_(static_cast<std::size_t>(world_size)) {}

  void add(const RankSteps& news);

  /// Of the steps that all ranks have measured.
  std::int64_t rounds() const { return round_count_; }
  std::optional<Lag> lag() const;
  /// What else costs much of the time. It is no fault of one rank's, and may be as intended.
  std::optional<protocol::Finding> pattern() const;

 private:
  /// One step, of all ranks.
  struct Round {
    double seconds = 0;
    std::vector<double> waited;
    std::vector<double> loading;
    std::size_t ranks = 0;
  };
  /// A round in which one rank was far behind.
  struct Pause {
    int rank = 0;
    double seconds = 0;
    std::int64_t round = 0;
    double elapsed = 0;
  };

  void complete(Round round);
  double usual_step(std::size_t rounds) const;
  std::optional<Lag> lag_in(std::size_t rounds) const;
  std::optional<protocol::Finding> periodic_pause() const;
  std::optional<protocol::Finding> slow_loaders() const;
  std::optional<protocol::Finding> uneven_steps() const;

  std::size_t world_size_;
  std::map<std::int64_t, Round> open_;
  std::deque<Round> latest_;  // The newest is first.
  std::deque<Pause> pauses_;
  std::int64_t last_step_ = 0;
  std::int64_t round_count_ = 0;
  double elapsed_ = 0;
};

}  // namespace ddp::launcher
