#include "gpu/discovery/health.hpp"

#include <thread>

#include "gpu/discovery/nvml.hpp"

namespace ddp::gpu {
namespace {

constexpr int kSuccess = Nvml::kSuccess;
constexpr std::uint64_t kXidEvents = 0x8;
constexpr std::uint64_t kUnknownSize = ~std::uint64_t{0};
constexpr unsigned kWaitMilliseconds = 5000;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;

struct Memory {
  std::uint64_t total, free, used;
};
struct Utilization {
  unsigned gpu, memory;
};
struct Process {
  unsigned pid;
  std::uint64_t bytes;
  unsigned gpu_instance, compute_instance;
};
struct Event {
  Nvml::Handle device;
  std::uint64_t type, data;
  unsigned gpu_instance, compute_instance;
};

std::map<int, std::uint64_t> holders_of(const Nvml& nvml, Nvml::Handle handle) {
  std::vector<Process> processes(64);
  auto count = static_cast<unsigned>(processes.size());
  int status = nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, &count, processes.data());
  if (status == Nvml::kBufferTooSmall) {
    count *= 2;
    processes.resize(count);
    status = nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, &count, processes.data());
  }
  processes.resize(status == kSuccess ? count : 0);
  std::map<int, std::uint64_t> holders;
  for (const auto& each : processes) holders[static_cast<int>(each.pid)] += each.bytes == kUnknownSize ? 0 : each.bytes;
  return holders;
}

Usage usage_of(const Nvml& nvml, unsigned index) {
  Nvml::Handle handle = nullptr;
  Memory memory{};
  const int found = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &handle);
  const int status = found == kSuccess ? nvml.call("nvmlDeviceGetMemoryInfo", handle, &memory) : found;
  if (status == Nvml::kGpuIsLost || status == Nvml::kResetRequired) return {.lost = nvml.explain(status)};
  if (found != kSuccess) return {};

  Usage usage{.holders = holders_of(nvml, handle)};
  if (status == kSuccess) {
    usage.memory_used = memory.used;
    usage.memory_total = memory.total;
  }
  if (Utilization rates{}; nvml.call("nvmlDeviceGetUtilizationRates", handle, &rates) == kSuccess)
    usage.busy_percent = static_cast<int>(rates.gpu);
  nvml.call("nvmlDeviceGetTotalEccErrors", handle, kUncorrected, kSinceDriverLoad, &usage.uncorrected_errors);
  return usage;
}

}  // namespace

Usages query_usage(const std::vector<Device>& devices) {
  const Nvml nvml;
  Usages usages;
  for (const auto& device : devices) {
    if (!usages.contains(device.index)) usages[device.index] = usage_of(nvml, device.index);
  }
  return usages;
}

void follow_xids(const std::vector<Device>& devices, const std::function<void(Xid)>& on_event,
                 const std::function<bool()>& wanted) {
  const Nvml nvml;
  void* events = nullptr;
  if (nvml.call("nvmlEventSetCreate", &events) != kSuccess) return;
  std::map<Nvml::Handle, unsigned> followed;
  for (const auto& device : devices) {
    Nvml::Handle handle = nullptr;
    if (nvml.call("nvmlDeviceGetHandleByIndex_v2", device.index, &handle) == kSuccess &&
        nvml.call("nvmlDeviceRegisterEvents", handle, kXidEvents, events) == kSuccess) {
      followed[handle] = device.index;
    }
  }
  while (!followed.empty() && wanted()) {
    Event event{};
    const int status = nvml.call("nvmlEventSetWait_v2", events, &event, kWaitMilliseconds);
    if (status == kSuccess && followed.contains(event.device)) on_event({followed[event.device], event.data});
    // With a lost GPU in the set, the wait fails at once.
    if (status != kSuccess && status != Nvml::kTimeout)
      std::this_thread::sleep_for(std::chrono::milliseconds(kWaitMilliseconds));
  }
  nvml.call("nvmlEventSetFree", events);
}

}  // namespace ddp::gpu
