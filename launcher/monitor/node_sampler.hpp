#pragma once

#include <deque>

#include "base/io/background.hpp"
#include "launcher/context.hpp"
#include "launcher/monitor/rank_tracker.hpp"
#include "launcher/monitor/step_page.hpp"
#include "rendezvous/store/service.hpp"

namespace ddp::launcher {

/// This node's ranks in one attempt, and how they look now. It outlasts them, since other nodes may still ask.
class NodeSampler {
 public:
  /// Gives null unless the store is open here.
  using FindStore = std::function<const store::Service*()>;

  NodeSampler(const Context& context, const protocol::Assignment& assignment, FindStore store);

  std::deque<RankTracker>& ranks() { return ranks_; }
  std::vector<int> root_pids() const;
  std::optional<store::Activity> store() const {
    return store_() != nullptr ? std::optional(store_()->activity()) : std::nullopt;
  }

  /// Of any rank here, or of the store if it is here.
  TimePoint progressed_at() const;
  std::optional<TimePoint> stepped_at() const;
  /// Brings the ranks up to date with their step clocks, at no cost to them.
  void read_step_clocks();
  StepPages& step_pages() { return step_pages_; }
  /// That wait has a limit of its own, so it counts as progress.
  void set_waits_for_children(bool waits) { waits_for_children_ = waits; }

  /// Calls back within seconds, with what is known, even if the kernel or the driver does not answer.
  void look(Depth depth, std::function<void(NodeView)> done);

  /// Calls every caller back with what is known.
  void cut_short();

 private:
  struct Request {
    Depth depth;
    std::function<void(NodeView)> done;
  };

  void start_look();
  void finish_look(Depth depth, std::size_t requests, const ProbeResult& result, const gpu::Usages& gpus);
  NodeView view(Depth depth, const gpu::Usages& gpus) const;

  const Context& context_;
  protocol::Assignment assignment_;
  FindStore store_;
  bool waits_for_children_ = false;
  std::deque<RankTracker> ranks_;
  StepPages step_pages_{context_.plan.workers()};
  std::deque<Request> requests_;
  io::Background gpu_query_{context_.loop};
  io::Background probe_{context_.loop};
};

}  // namespace ddp::launcher
