#pragma once

#include "base/io/background.hpp"
#include "launcher/context.hpp"
#include "launcher/diagnosis/evidence.hpp"
#include "launcher/diagnosis/gpu_memory.hpp"

namespace ddp::launcher {

/// Follows the health of this node's GPUs through all attempts. Without GPUs it does nothing.
class GpuMonitor {
 public:
  using OnLost = std::function<void(std::size_t worker, const Finding& finding)>;

  /// `on_lost` is called once, for the first worker whose GPU can no longer be used. lost() is set by then.
  GpuMonitor(const Context& context, OnLost on_lost);

  /// `pids` gives the workers' at any time until end_attempt().
  void begin_attempt(int first_rank, std::function<std::vector<int>()> pids);
  void end_attempt();
  /// A process of this attempt, whose memory is worth waiting for. It finds those that hold some for long by itself.
  void note_process(int pid) { job_pids_.insert(pid); }

  /// After end_attempt(): takes a last look and, if asked, waits a bounded time for the memory to be freed.
  void collect(bool await_memory, std::function<void(GpuEvidence)> done);
  /// Gives up that wait.
  void hurry() { may_wait_ = false; }

  const std::string& lost() const { return lost_; }

 private:
  struct Sample {
    gpu::Usages usages;
    std::map<int, std::size_t> worker_by_pid;
  };

  void follow_xids();
  void check_after(Duration delay);
  void note_holders(const Sample& sample);
  void warn_of_wrong_gpu(const Sample& sample);
  gpu::Usages with_xids(gpu::Usages usages) const;
  void note_lost(const gpu::Usages& usages);
  void await_free_memory(bool announced, std::function<void(GpuEvidence)> done);
  void forget_unknown_holders();
  GpuEvidence evidence_for_rules() const;

  const Context& context_;
  std::vector<gpu::Device> devices_;
  OnLost on_lost_;
  std::function<std::vector<int>()> pids_;
  int first_rank_ = 0;
  GpuEvidence evidence_;
  std::string lost_;
  bool warned_ = false;
  std::map<unsigned, std::size_t> workers_by_gpu_;  // As assigned, or else as NVML has listed them.
  std::set<unsigned> off_the_bus_;
  std::set<int> job_pids_;
  std::optional<GpuMemoryWait> memory_wait_;
  bool may_wait_ = false;
  io::Timer next_check_{context_.loop};
  io::Background check_{context_.loop};
  io::Background last_look_{context_.loop};
  std::shared_ptr<int> alive_ = std::make_shared<int>();  // The thread that follows Xids ends with this.
};

}  // namespace ddp::launcher
