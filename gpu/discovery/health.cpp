#include "gpu/discovery/health.hpp"

#include <algorithm>
#include <array>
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
constexpr unsigned kNoInstance = ~0U;

/// The second version. The first counts what the driver reserves, hundreds of MiB on an idle GPU, as used.
struct Memory {
  unsigned version = sizeof(Memory) | 2U << 24;
  std::uint64_t total = 0, reserved = 0, free = 0, used = 0;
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

std::vector<Process> processes_on(const Nvml& nvml, Nvml::Handle handle) {
  std::vector<Process> processes(64);
  auto count = static_cast<unsigned>(processes.size());
  int status = nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, &count, processes.data());
  if (status == Nvml::kBufferTooSmall) {
    count *= 2;
    processes.resize(count);
    status = nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", handle, &count, processes.data());
  }
  processes.resize(status == kSuccess ? count : 0);
  return processes;
}

std::optional<unsigned> instance_of(unsigned id) { return id == kNoInstance ? std::nullopt : std::optional(id); }

bool is_among(const std::vector<Device>& devices, unsigned index, std::optional<unsigned> instance) {
  return std::ranges::any_of(devices, [&](const Device& device) { return device.is_at(index, instance); });
}

int read_memory(const Nvml& nvml, unsigned index, Nvml::Handle& handle, Memory& memory) {
  const int found = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &handle);
  return found == kSuccess ? nvml.call("nvmlDeviceGetMemoryInfo_v2", handle, &memory) : found;
}

int ask(const Nvml& nvml, unsigned index) {
  Nvml::Handle handle = nullptr;
  Memory memory;
  return read_memory(nvml, index, handle, memory);
}

/// Whether a GPU that gave the unknown error gives it again after another GPU has answered. An error that passes, or
/// that all GPUs give, is about the driver, or about a platform that lacks the query.
bool fails_alone(const Nvml& nvml, unsigned index) {
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);
  for (unsigned other = 0; other < count; ++other) {
    if (other != index && ask(nvml, other) == kSuccess) return ask(nvml, index) == Nvml::kUnknownError;
  }
  return false;
}

std::string throttled_by(const Nvml& nvml, Nvml::Handle handle) {
  constexpr auto kReasons = std::to_array<std::pair<std::uint64_t, const char*>>(
      {{0x60, "heat"}, {0x80, "its power supply"}, {0x8, "its hardware"}, {0x4, kPowerLimit}});
  std::uint64_t reasons = 0;
  nvml.call("nvmlDeviceGetCurrentClocksThrottleReasons", handle, &reasons);
  const auto first = std::ranges::find_if(kReasons, [&](const auto& reason) { return (reasons & reason.first) != 0; });
  return first == kReasons.end() ? "" : first->second;
}

Usage usage_of(const Nvml& nvml, unsigned index, const std::vector<Device>& devices) {
  Nvml::Handle handle = nullptr;
  Memory memory;
  const int status = read_memory(nvml, index, handle, memory);
  const auto says = [&] { return "NVML says \"" + nvml.explain(status) + '"'; };
  if (status == Nvml::kGpuIsLost || status == Nvml::kResetRequired) return {.lost = says()};
  if (status == Nvml::kUnknownError && fails_alone(nvml, index)) return {.lost = says() + ", while other GPUs answer"};
  if (handle == nullptr) return {};

  Usage usage;
  for (const auto& process : processes_on(nvml, handle)) {
    const bool is_near = is_among(devices, index, instance_of(process.gpu_instance));
    auto& bytes = is_near ? usage.holders[static_cast<int>(process.pid)] : usage.other_instances;
    bytes += process.bytes == kUnknownSize ? 0 : process.bytes;
  }
  if (status == kSuccess) {
    usage.memory_used = memory.used;
    usage.memory_total = memory.total;
  }
  if (Utilization rates{}; nvml.call("nvmlDeviceGetUtilizationRates", handle, &rates) == kSuccess)
    usage.busy_percent = static_cast<int>(rates.gpu);
  usage.throttled_by = throttled_by(nvml, handle);
  nvml.call("nvmlDeviceGetTotalEccErrors", handle, kUncorrected, kSinceDriverLoad, &usage.uncorrected_errors);
  return usage;
}

}  // namespace

Usages query_usage(const std::vector<Device>& devices) {
  const Nvml nvml;
  Usages usages;
  for (const auto& device : devices) {
    if (!usages.contains(device.index)) usages[device.index] = usage_of(nvml, device.index, devices);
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
    if (status == kSuccess && followed.contains(event.device)) {
      const Xid xid{followed[event.device], event.data, instance_of(event.gpu_instance)};
      if (is_among(devices, xid.gpu, xid.instance)) on_event(xid);
    }
    // With a lost GPU in the set, the wait fails at once.
    if (status != kSuccess && status != Nvml::kTimeout)
      std::this_thread::sleep_for(std::chrono::milliseconds(kWaitMilliseconds));
  }
  nvml.call("nvmlEventSetFree", events);
}

}  // namespace ddp::gpu
