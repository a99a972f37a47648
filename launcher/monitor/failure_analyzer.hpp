#pragma once

#include "launcher/monitor/attempt_state.hpp"
#include "launcher/monitor/failure_poll.hpp"
#include "launcher/monitor/gpu_monitor.hpp"

namespace ddp::launcher {

/// Collects evidence before and after an attempt fails, and adds the causes that it shows to the outcome. Each
/// function calls back within seconds.
class FailureAnalyzer {
 public:
  FailureAnalyzer(AttemptState& attempt, GpuMonitor& gpus, FailurePoll& failure_poll)
      : attempt_(attempt), gpus_(gpus), failure_poll_(failure_poll) {}

  /// To be called before the workers start.
  void take_baseline(io::Callback done);
  /// To be called at once, since evidence goes with the other workers. They may be stopped when it calls back.
  void worker_failed(const RankTracker& worker, io::Callback done);
  /// With GPUs and `may_restart`, it also waits for their memory to be freed.
  void explain(protocol::Outcome outcome, bool may_restart, std::function<void(protocol::Outcome)> done);

 private:
  void add_findings(protocol::Outcome outcome, GpuEvidence gpus, std::function<void(protocol::Outcome)> done);
  void blame_latecomer(protocol::WorkerFailure& failure) const;
  void note_if_nothing_ran();
  void note_final_tracebacks();

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  GpuMonitor& gpus_;
  FailurePoll& failure_poll_;
  TimePoint started_ = Clock::now();
  std::optional<MemoryEvidence> memory_at_start_;
  std::optional<std::uint64_t> shm_free_at_failure_;
  io::Background evidence_{context_.loop};
};

}  // namespace ddp::launcher
