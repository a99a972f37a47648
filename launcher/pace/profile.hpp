#pragma once

#include "launcher/diagnosis/view.hpp"

namespace ddp::launcher {

/// Puts a node's samples into its view, which then has each frame once.
void attach_samples(const std::vector<RankSample>& samples, NodeView& node);

/// Where each rank has spent its time, over any number of looks at Depth::profile. Pure.
class Profile {
 public:
  using Times = std::map<std::string, double>;

  struct Rank {
    std::string host;
    std::string cpus;
    std::string gpu_throttled;
    double seconds = 0;
    double on_cpu = 0;
    double cpu_queued = 0;
    std::map<std::vector<int>, double> stacks;  ///< Of frames(), innermost first.
    Times lines;                                ///< By the user's line: "train.py:9 in main, in the DataLoader".
    Times places;  ///< The same, and by the function of a framework that the line has called.
  };

  void add(const JobView& job);

  /// Only those that have samples.
  const std::map<int, Rank>& ranks() const { return ranks_; }
  const std::vector<Frame>& frames() const { return frames_.all(); }
  /// The most that a rank has.
  double seconds() const;

  /// For each key of those times, its share of each rank's time.
  std::map<std::string, std::map<int, double>> shares(Times Rank::* times) const;

 private:
  std::map<int, Rank> ranks_;
  FrameTable frames_;
};

/// Of a key of Profile::Times.
bool is_wait_for_peers(std::string_view line);

}  // namespace ddp::launcher
