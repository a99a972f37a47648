#pragma once

#include "launcher/metrics/worker_timers.hpp"
#include "launcher/monitor/gpu_monitor.hpp"
#include "launcher/monitor/hang_detector.hpp"
#include "launcher/monitor/report_collector.hpp"
#include "launcher/process/process_table.hpp"

namespace ddp::launcher {

/// Everything that follows one attempt without steering it, from the start until the last node is done: hangs,
/// reports, timers, and the causes of a failure. It ends an attempt only through the coordinator.
class AttemptMonitor {
 public:
  struct Links {
    std::function<void(protocol::Message)> send;  ///< Must not call back.
    NodeSampler::FindStore store;
    std::function<JobView()> outline;
  };

  AttemptMonitor(const Context& context, const protocol::Assignment& assignment, GpuMonitor& gpus, Links links);
  AttemptMonitor(const AttemptMonitor&) = delete;
  AttemptMonitor& operator=(const AttemptMonitor&) = delete;
  ~AttemptMonitor();

  // For the Attempt.

  RankTracker& tracker(int worker) { return sampler_.ranks().at(static_cast<std::size_t>(worker)); }
  /// Opens the workers' ways to the launcher, and calls back within seconds. Workers start only then.
  void prepare(io::Callback done);
  /// After that: the variables that name a worker's.
  Environment::Variables variables_for(int worker) const;
  /// After that: whether a process that touches the scratch folder may never come back.
  bool scratch_is_stalled() const { return !channels_.answered; }
  /// A rank may be out of action without having exited.
  void suspect();
  /// To be called at once, since evidence goes with the other workers. They may be stopped when it calls back.
  void worker_failed(io::Callback done);
  void stopping();
  /// Adds what is known of the cause. That takes a moment and, with GPUs and `may_restart`, waits for their memory.
  void conclude(protocol::Outcome outcome, bool may_restart, std::function<void(protocol::Outcome)> done);

  // For the Agent.

  void receive(const protocol::Post& post);
  void on_gpu_lost(std::size_t worker, const std::string& reason);
  /// While the workers are paused for their lease, their lack of progress is not their own.
  void set_paused(bool paused);
  bool is_paused() const { return paused_; }
  JobPoll& job_poll() { return job_poll_; }
  /// The job with this node alone, at Depth::gauges.
  void look_here(JobPoll::Done done);
  bool is_stopping() const { return stopping_; }
  /// The headline of a hang that is not over.
  const std::string& hang() const { return hang_; }

 private:
  void start_hang_detector();
  void warn_of_missing_channels();
  void add_findings(protocol::Outcome outcome, GpuEvidence gpus, std::function<void(protocol::Outcome)> done);
  void scan_for_stopped_processes();
  void on_hang(const HangReport& report, const JobView& job);
  void on_timer_expired(const TimerRequest& request);
  void enforce_timer(const TimerRequest& request, const ProcessTree& tree);
  void abort(const RankView& rank, int node_rank, protocol::WorkerFailure failure);
  void note_if_nothing_ran();

  const Context& context_;
  protocol::Assignment assignment_;
  GpuMonitor& gpus_;
  Links links_;
  TimePoint started_ = Clock::now();
  std::optional<MemoryEvidence> memory_at_start_;
  std::optional<std::uint64_t> shm_free_at_failure_;
  ScratchFolder::Result channels_;
  bool stopping_ = false;
  bool paused_ = false;
  bool alert_pending_ = false;
  std::string hang_;
  PeerChannel peers_;
  NodeSampler sampler_;
  JobPoll job_poll_;
  ReportCollector reports_;
  std::optional<WorkerTimers> timers_;
  std::optional<HangDetector> hang_detector_;
  io::Timer alert_timer_;
  io::Timer scan_timer_;
  io::Background scan_;
  io::Background evidence_;
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
