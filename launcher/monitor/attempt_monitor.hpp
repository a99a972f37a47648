#pragma once

#include "launcher/monitor/checkpoint_choice.hpp"
#include "launcher/monitor/checkpoint_monitor.hpp"
#include "launcher/monitor/failure_analyzer.hpp"
#include "launcher/monitor/hang_monitor.hpp"
#include "launcher/monitor/pace_monitor.hpp"
#include "launcher/monitor/step_monitor.hpp"
#include "launcher/monitor/step_signals.hpp"
#include "launcher/monitor/worker_channels.hpp"

namespace ddp::launcher {

/// Holds the parts that follow one attempt, from its start until the last node is done, and hands them the other nodes'
/// messages. They end an attempt only through the coordinator.
class AttemptMonitor {
 public:
  /// AttemptState describes the functions.
  AttemptMonitor(const Context& context, const protocol::Assignment& assignment, GpuMonitor& gpus,
                 std::function<void(protocol::Message)> send, NodeSampler::FindStore store,
                 std::function<JobView()> outline);
  AttemptMonitor(AttemptMonitor&&) = delete;
  ~AttemptMonitor();

  const AttemptState& state() const { return attempt_; }
  AttemptState& state() { return attempt_; }
  RankTracker& tracker(int worker) { return attempt_.sampler.ranks().at(static_cast<std::size_t>(worker)); }
  WorkerChannels& channels() { return channels_; }
  HangMonitor& hangs() { return hangs_; }
  const HangMonitor& hangs() const { return hangs_; }
  FailureAnalyzer& failures() { return failures_; }
  JobPoll& job_poll() { return attempt_.job_poll; }
  StepSignals& signals() { return signals_; }

  /// Calls back at once without --checkpoints, and not at all after on_stopping().
  void choose_checkpoint(const CheckpointChoice::Done& done);
  /// Tells the other nodes. They then answer true to was_told_time_is_up().
  void announce_time_is_up() { attempt_.peers.send(PeerChannel::To::all, TimeIsUp{}); }
  bool was_told_time_is_up() const { return was_told_time_is_up_; }

  void receive(const protocol::Post& post);
  void set_waits_for_children(bool waits) { attempt_.sampler.set_waits_for_children(waits); }
  /// Takes what the worker has left in its pipe and its page.
  void on_worker_exited(int worker);
  void on_stopping();
  /// Calls back within seconds, perhaps at once, when the other nodes have been told what became of the saves.
  void on_workers_ended(const WriteWatch& writes, bool may_restart, io::Callback done);
  void on_gpu_lost(std::size_t worker, const Finding& finding);
  /// The job with this node alone, at Depth::gauges.
  void look_here(JobPoll::Done done);

 private:
  AttemptState attempt_;
  GpuMonitor& gpus_;
  StepMonitor steps_{attempt_};
  PaceMonitor pace_{attempt_};
  WorkerChannels channels_{attempt_};
  HangMonitor hangs_{attempt_};
  FailurePoll failure_poll_{attempt_};
  FailureAnalyzer failures_{attempt_, gpus_, failure_poll_};
  StepSignals signals_{attempt_};
  SaveMonitor saves_{attempt_};
  // Only with --checkpoints.
  std::optional<CheckpointChoice> choice_;
  std::optional<CheckpointMonitor> checkpoints_;
  bool was_told_time_is_up_ = false;
};

}  // namespace ddp::launcher
