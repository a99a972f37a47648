#pragma once

#include "launcher/diagnosis/hang_policy.hpp"
#include "launcher/monitor/job_poll.hpp"
#include "launcher/monitor/node_sampler.hpp"

namespace ddp::launcher {

/// Carries out the HangPolicy, on node rank 0, while the workers run.
class HangDetector {
 public:
  struct Handlers {
    /// With the full view that the report came from.
    std::function<void(const HangReport&, const JobView&)> on_hang;
    std::function<void()> on_recovery;
  };

  HangDetector(const Context& context, const protocol::Assignment& assignment, NodeSampler& sampler, JobPoll& job_poll,
               Handlers handlers);

  void alert() { policy_.alert(); }

 private:
  void check();
  void look(Depth depth);
  void judge(const JobView& job, Depth depth);

  NodeSampler& sampler_;
  JobPoll& job_poll_;
  Handlers handlers_;
  int world_size_;
  HangPolicy policy_;
  io::Timer timer_;
  bool looking_ = false;
  std::shared_ptr<int> alive_ = std::make_shared<int>();  // A poll can outlast us.
};

}  // namespace ddp::launcher
