#include "launcher/monitor/gpu_monitor.hpp"

#include <algorithm>

#include "base/thread.hpp"
#include "launcher/process/process_table.hpp"

namespace ddp::launcher {
namespace {

constexpr Duration kFirstCheck = 2s;
constexpr Duration kLongestInterval = 60s;
constexpr Duration kDriverTimeout = 3s;
constexpr Duration kMemoryTimeout = 20s;
constexpr Duration kMemoryPoll = 200ms;
constexpr Duration kSayAfter = 1s;
constexpr std::uint64_t kSlack = std::uint64_t{128} << 20;  // Less than any CUDA context takes.
constexpr std::size_t kMostXids = 100;

bool is_alive(int pid) { return ::kill(pid, 0) == 0 || errno == EPERM; }

/// The memory that is in use and belongs to no process that we can see.
std::uint64_t unclaimed(const gpu::Usage& usage) {
  auto bytes = usage.memory_used.value_or(0);
  for (const auto& [pid, held] : usage.holders) bytes -= is_alive(pid) ? std::min(held, bytes) : 0;
  return bytes;
}

/// "1.5 GiB on GPU 2", or nothing.
std::string still_held(const GpuEvidence& seen) {
  for (const auto& [index, usage] : seen.at_end) {
    const auto before = seen.at_start.contains(index) ? unclaimed(seen.at_start.at(index)) : 0;
    if (unclaimed(usage) > before + kSlack)
      return fmt::format("{} on GPU {}", format_bytes(unclaimed(usage) - before), index);
  }
  return {};
}

}  // namespace

GpuMonitor::GpuMonitor(const Context& context, std::function<void(std::size_t, const std::string&)> on_lost)
    : context_(context),
      devices_(context.plan.devices()),
      on_lost_(std::move(on_lost)),
      evidence_{.at_start = context.plan.gpu_usage} {
  if (!devices_.empty()) follow_xids();
}

void GpuMonitor::follow_xids() try {
  const auto on_xid = [this](gpu::Xid xid) {
    const auto is_same = [&](const gpu::Xid& other) { return other.gpu == xid.gpu && other.code == xid.code; };
    if (std::ranges::any_of(evidence_.xids, is_same) || evidence_.xids.size() == kMostXids) return;
    evidence_.xids.push_back(xid);
    if (xid.code != kXidOfAKill)
      context_.reporter.warn("the driver reports {} on GPU {}", describe_xid(xid.code), xid.gpu);
    if (pids_) check_after({});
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
    const auto take_sample = [devices = devices_, keeper = context_.keeper.pid(),
                              pids = warned_ ? std::vector<int>() : pids_()] {
      Sample sample{gpu::query_usage(devices)};
      const auto tree = pids.empty() ? ProcessTree({}) : ProcessTree::below(keeper);
      for (std::size_t worker = 0; worker < pids.size(); ++worker) {
        for (const auto& process : tree.family_of(pids[worker])) sample.worker_by_pid[process.pid] = worker;
      }
      return sample;
    };
    check_.run(take_sample, kDriverTimeout, [this](const std::optional<Sample>& sample) {
      if (!sample || !pids_) return;
      warn_of_wrong_gpu(*sample);
      note_lost(sample->usages);
    });
  });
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

void GpuMonitor::note_lost(const gpu::Usages& usages) {
  for (std::size_t worker = 0; worker < context_.plan.slots.size() && lost_.empty(); ++worker) {
    const auto& device = context_.plan.slots[worker].gpu.device;
    const auto usage = device ? usages.find(device->index) : usages.end();
    if (usage == usages.end() || usage->second.lost.empty()) continue;
    lost_ = fmt::format("GPU {} is lost (NVML says \"{}\")", device->index, usage->second.lost);
    on_lost_(worker, lost_);
  }
}

void GpuMonitor::collect(bool await_memory, std::function<void(GpuEvidence)> done) {
  if (devices_.empty()) return done({});
  give_up_at_ = await_memory ? Clock::now() + kMemoryTimeout : TimePoint::min();
  await_free_memory(Clock::now(), false, std::move(done));
}

void GpuMonitor::await_free_memory(TimePoint since, bool announced, std::function<void(GpuEvidence)> done) {
  const auto on_usage = [this, since, announced, done = std::move(done)](const std::optional<gpu::Usages>& usages) {
    evidence_.at_end = usages.value_or(gpu::Usages());
    note_lost(evidence_.at_end);
    const auto held = lost_.empty() ? still_held(evidence_) : "";
    const auto now = Clock::now();
    if (!held.empty() && now < give_up_at_) {
      const bool announce = !announced && now - since >= kSayAfter;
      if (announce) {
        context_.reporter.report(
            Notice::waiting("waiting up to {} for the driver to free {}", format_duration(kMemoryTimeout), held));
      }
      next_check_.after(kMemoryPoll,
                        [this, since, said = announced || announce, done] { await_free_memory(since, said, done); });
      return;
    }
    if (!held.empty() && announced) context_.reporter.warn("going on, though the driver has not freed {}", held);
    auto evidence = evidence_;
    // The driver may still list the job's own dead.
    for (auto& [index, usage] : evidence.at_end) {
      std::erase_if(usage.holders, [&, &before = evidence.at_start[index].holders](const auto& holder) {
        return !before.contains(holder.first) && !is_alive(holder.first);
      });
    }
    done(std::move(evidence));
  };
  last_look_.run([devices = devices_] { return gpu::query_usage(devices); }, kDriverTimeout, on_usage);
}

}  // namespace ddp::launcher
