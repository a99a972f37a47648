#pragma once

#include "launcher/monitor/job_poll.hpp"
#include "launcher/monitor/node_sampler.hpp"

namespace ddp::launcher {

/// Makes the failure that rank's.
inline void name_rank(const RankView& rank, protocol::WorkerFailure& failure) {
  failure.rank = rank.rank;
  failure.local_rank = rank.local_rank;
  failure.host = rank.host;
  failure.pid = rank.pid;
  failure.gpu = rank.gpu;
}

/// What the parts of an AttemptMonitor share.
struct AttemptState {
  /// Has the coordinator end the attempt, with that rank as the cause.
  void abort(const RankView& rank, int node_rank, protocol::WorkerFailure failure) const {
    name_rank(rank, failure);
    if (failure.final_because.empty()) failure.final_because = context.spec.why_final(failure.status.code);
    send(protocol::Abort{assignment.attempt, node_rank, std::move(failure)});
  }

  /// The same for one of this node's, whose stderr is shown.
  void abort(const RankTracker& worker, protocol::WorkerFailure failure) const {
    failure.error = worker.stderr_tail().excerpt();
    failure.error_source = "Its last stderr";
    abort(worker.view(Depth::gauges, Clock::now()), assignment.node_rank, std::move(failure));
  }

  bool has_stepped() {
    return std::ranges::any_of(sampler.ranks(), [](const auto& rank) { return rank.stepped_at().has_value(); });
  }

  const Context& context;
  protocol::Assignment assignment;
  std::function<void(protocol::Message)> send;  ///< Must not call back.
  NodeSampler::FindStore store;
  std::function<JobView()> outline;
  PeerChannel peers{send};
  NodeSampler sampler{context, assignment, store};
  JobPoll job_poll{context.loop, peers, outline};
  std::function<void()> on_step;  ///< For a rank's first at least.
  std::function<void(int worker, const HookNote&)> on_note;
  std::function<void(const HookNote&)> on_preload_note;
  std::function<void(std::int64_t step)> on_reported_step;
  bool stopping = false;
  bool paused = false;  ///< For their lease, so the workers' lack of progress is not their own.
};

}  // namespace ddp::launcher
