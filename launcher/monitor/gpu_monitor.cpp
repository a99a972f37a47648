#include "launcher/monitor/gpu_monitor.hpp"

#include <algorithm>
#include <csignal>

#include "base/thread.hpp"
#include "launcher/diagnosis/gpu_rules.hpp"
#include "launcher/process/process_table.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kFirstCheck = 2s;
constexpr Duration kLongestInterval = 60s;
constexpr Duration kDriverTimeout = 3s;
constexpr Duration kMemoryPoll = 200ms;
constexpr Duration kSayAfter = 1s;
constexpr std::size_t kMostXids = 100;

bool is_alive(int pid) { return ::kill(pid, 0) == 0 || errno == EPERM; }

}  // namespace

GpuMonitor::GpuMonitor(const Context& context, OnLost on_lost)
    : context_(context),
      devices_(context.plan.devices),
      on_lost_(std::move(on_lost)),
      evidence_{.at_start = context.plan.gpu_usage} {
  for (std::size_t worker = 0; worker < context.plan.slots.size(); ++worker) {
    if (const auto& device = context.plan.slots[worker].gpu.device) workers_by_gpu_.emplace(device->index, worker);
  }
  if (!devices_.empty()) follow_xids();
}

void GpuMonitor::follow_xids() try {
  const auto on_xid = [this](gpu::Xid xid) {
    if (xid.code == kXidOffTheBus) off_the_bus_.insert(xid.gpu);
    if (std::ranges::count(evidence_.xids, xid) != 0 || evidence_.xids.size() == kMostXids) return;
    evidence_.xids.push_back(xid);
    if (xid.code != kXidOfAKill)
      context_.reporter.warn("the driver reports {} on GPU {}", describe_xid(xid.code), xid.gpu);
    if (!pids_) return;
    note_lost(with_xids({}));  // NVML may never answer again.
    check_after({});
  };
  start_detached([devices = devices_, on_xid, post = context_.loop.poster(), alive = std::weak_ptr(alive_)] {
    const auto deliver = [&](gpu::Xid xid) {
      post([on_xid, alive, xid] {
        if (!alive.expired()) on_xid(xid);
      });
    };
    gpu::follow_xids(devices, deliver, [&] { return !alive.expired(); });
  });
} catch (const ThreadError& error) {
  context_.reporter.warn("the driver's Xid events will be missed: {}", error.what());
}

void GpuMonitor::begin_attempt(int first_rank, std::function<std::vector<int>()> pids) {
  if (devices_.empty()) return;
  pids_ = std::move(pids);
  first_rank_ = first_rank;
  job_pids_.clear();
  evidence_.xids.clear();
  if (!evidence_.at_end.empty()) evidence_.at_start = std::exchange(evidence_.at_end, {});
  check_after(kFirstCheck);
}

void GpuMonitor::end_attempt() {
  pids_ = {};
  next_check_.cancel();
}

void GpuMonitor::check_after(Duration delay) {
  next_check_.after(delay, [this, delay] {
    check_after(std::clamp(delay * 3 / 2, kFirstCheck, kLongestInterval));
    const auto take_sample = [devices = devices_, keeper = context_.keeper.pid(), pids = pids_()] {
      Sample sample{gpu::query_usage(devices)};
      const auto tree = ProcessTree::below(keeper);
      for (std::size_t worker = 0; worker < pids.size(); ++worker) {
        for (const auto& process : tree.family_of(pids[worker])) sample.worker_by_pid[process.pid] = worker;
      }
      return sample;
    };
    check_.run(take_sample, kDriverTimeout, [this](const std::optional<Sample>& answer) {
      if (!pids_) return;
      const auto sample = answer.value_or(Sample());
      note_holders(sample);
      warn_of_wrong_gpu(sample);
      note_lost(with_xids(sample.usages));
    });
  });
}

void GpuMonitor::note_holders(const Sample& sample) {
  for (const auto& [index, usage] : sample.usages) {
    for (const auto& holder : usage.holders) {
      const auto worker = sample.worker_by_pid.find(holder.first);
      if (worker == sample.worker_by_pid.end()) continue;
      note_process(holder.first);
      if (!context_.plan.slots[worker->second].gpu.device) workers_by_gpu_.emplace(index, worker->second);
    }
  }
}

void GpuMonitor::warn_of_wrong_gpu(const Sample& sample) {
  if (context_.plan.local_world_size == 1) return;  // A lone worker may well use every GPU.
  for (const auto& [index, usage] : sample.usages) {
    std::vector<int> ranks;
    std::uint64_t total = 0;
    for (const auto& [pid, bytes] : usage.holders) {
      const auto worker = sample.worker_by_pid.find(pid);
      if (worker == sample.worker_by_pid.end()) continue;
      const auto& own = context_.plan.slots[worker->second].gpu.device;
      const int rank = first_rank_ + static_cast<int>(worker->second);
      if (!own || own->index == index) continue;
      if (std::ranges::count(ranks, rank) == 0) ranks.push_back(rank);
      total += bytes;
    }
    if (ranks.empty() || warned_) continue;
    warned_ = true;
    context_.reporter.report(Finding{
        "foreign_gpu",
        fmt::format("{}{} a GPU other than the one that the launcher assigned", name_ranks(ranks),
                    ranks.size() == 1 ? " uses" : " use"),
        fmt::format("NVML lists {} held on GPU {}", format_bytes(total), index),
        "unless that is intended, call torch.cuda.set_device(LOCAL_RANK) first, and give torch.load a map_location"});
  }
}

gpu::Usages GpuMonitor::with_xids(gpu::Usages usages) const {
  for (const unsigned index : off_the_bus_)
    usages[index].lost = "the driver reported Xid 79: it has fallen off the bus";
  return usages;
}

void GpuMonitor::note_lost(const gpu::Usages& usages) {
  for (const auto& [index, usage] : usages) {
    if (!lost_.empty() || usage.lost.empty() || !workers_by_gpu_.contains(index)) continue;
    const auto finding = lost_gpu_finding(index, usage.lost);
    lost_ = fmt::format("{} ({})", finding.cause, finding.evidence);
    on_lost_(workers_by_gpu_.at(index), finding);
  }
}

void GpuMonitor::collect(bool await_memory, std::function<void(GpuEvidence)> done) {
  if (devices_.empty()) return done({});
  may_wait_ = await_memory;
  memory_wait_.emplace(evidence_.at_start, job_pids_, Clock::now());
  await_free_memory(false, std::move(done));
}

void GpuMonitor::await_free_memory(bool announced, std::function<void(GpuEvidence)> done) {
  const auto on_usage = [this, announced, done = std::move(done)](const std::optional<gpu::Usages>& usages) {
    evidence_.at_end = with_xids(usages.value_or(gpu::Usages()));
    forget_unknown_holders();
    note_lost(evidence_.at_end);
    const auto now = Clock::now();
    const auto [held, wait] = memory_wait_->judge(evidence_.at_end, now);
    if (wait && may_wait_ && lost_.empty()) {
      const bool announce = !announced && now - memory_wait_->began() >= kSayAfter;
      if (announce) {
        context_.reporter.report(
            Notice::waiting("waiting up to {} for the driver to free {}", format_duration(kMemoryTimeout), held));
      }
      next_check_.after(kMemoryPoll, [this, said = announced || announce, done] { await_free_memory(said, done); });
      return;
    }
    if (!held.empty() && announced) context_.reporter.warn("going on, though the driver has not freed {}", held);
    done(evidence_for_rules());
  };
  last_look_.run([devices = devices_] { return gpu::query_usage(devices); }, kDriverTimeout, on_usage);
}

/// In a container the driver lists the job's own dead under pids that we do not know. Their memory then counts as
/// nobody's.
void GpuMonitor::forget_unknown_holders() {
  for (auto& [index, usage] : evidence_.at_end) {
    std::erase_if(usage.holders, [&, &before = evidence_.at_start[index].holders](const auto& holder) {
      return !job_pids_.contains(holder.first) && !before.contains(holder.first) && !is_alive(holder.first);
    });
  }
}

/// Without the job's own memory, and without the GPUs that the job is known not to use.
GpuEvidence GpuMonitor::evidence_for_rules() const {
  const auto is_unused = [&](unsigned index) { return !workers_by_gpu_.empty() && !workers_by_gpu_.contains(index); };
  auto evidence = evidence_;
  std::erase_if(evidence.xids, [&](const gpu::Xid& xid) { return is_unused(xid.gpu); });
  std::erase_if(evidence.at_end, [&](const auto& entry) { return is_unused(entry.first); });
  for (auto& [index, usage] : evidence.at_end)
    std::erase_if(usage.holders, [&](const auto& holder) { return job_pids_.contains(holder.first); });
  return evidence;
}

}  // namespace ddp::launcher
