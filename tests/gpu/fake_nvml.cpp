// Stands in for libnvidia-ml.so.1.
//
// FAKE_NVML_GPUS lists the GPUs by name, with commas between. "NAME/3" is split into three MIG instances, numbered
// from 1. "lost" has fallen off the bus, a "P620" has 2 GiB, and any other has 80 GiB. GPU i has the UUID GPU-<i>aaa...
// and the PCI bus 0xB<i>. FAKE_NVML_INIT is what nvmlInit_v2 returns, or "hang".
//
// What changes is in files of the current folder, for GPU i: gpu<i>.lost (if it exists; it may hold another error than
// 15), gpu<i>.glitch (one query fails with 999, and removes it), gpu<i>.used (bytes), gpu<i>.busy (percent), gpu<i>.ecc
// (a count), gpu<i>.throttled (NVML's bits) and gpu<i>.holders (lines of a pid, bytes and perhaps an instance). Each
// line "<i> <code> [<instance>]" that is added to the file xids is an event.

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>
#include <string>

namespace {

enum Result {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kInsufficientSize = 7,
  kTimeout = 10,
  kGpuIsLost = 15,
  kVersionMismatch = 25,
  kUnknown = 999
};

constexpr unsigned kNoInstance = ~0U;

struct Memory {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

struct Device {
  unsigned index;
  std::string name;
  std::string uuid;
  std::deque<Device*> instances;
  unsigned instance = kNoInstance;
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

struct Process {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance, compute_instance;
};

struct Event {
  Device* device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};

struct EventSet {
  std::set<unsigned> gpus;
  int lines_seen = 0;
};

std::atomic<int> initialised = 0;
std::once_flag listed;
// Never destroyed, since the launcher's threads may be here while it exits.
auto& gpus = *new std::deque<Device>;
auto& all_instances = *new std::deque<Device>;
auto& event_sets = *new std::deque<EventSet>;

std::ifstream state(const Device* device, const char* what) {
  return std::ifstream("gpu" + std::to_string(device->index) + "." + what);
}

template <class Number>
int read_state(const Device* device, const char* what, Number* number) {
  *number = 0;
  state(device, what) >> *number;
  if (initialised == 0) return kUninitialized;
  if (::unlink(("gpu" + std::to_string(device->index) + ".glitch").c_str()) == 0) return kUnknown;
  auto lost = state(device, "lost");
  int error = kGpuIsLost;
  if (!lost) return kSuccess;
  return lost >> error ? error : kGpuIsLost;
}

/// A line of two numbers, and perhaps an instance.
bool read_line(std::istream& lines, unsigned& first, unsigned long long& second, unsigned& instance) {
  std::string line;
  std::getline(lines, line);
  std::istringstream fields(line);
  if (!(fields >> first >> second)) return false;
  if (!(fields >> instance)) instance = kNoInstance;
  return true;
}

std::string variable(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }

int copy_text(const std::string& text, char* buffer, unsigned size) {
  std::snprintf(buffer, size, "%s", text.c_str());
  return kSuccess;
}

void list_gpus() {
  std::istringstream names(variable("FAKE_NVML_GPUS"));
  for (std::string name; std::getline(names, name, ',');) {
    const auto index = static_cast<unsigned>(gpus.size());
    const auto slash = name.find('/');
    Device& gpu = gpus.emplace_back(Device{index, name.substr(0, slash), "GPU-" + std::to_string(index) + "aaa-bbb"});
    for (int part = 0; slash != std::string::npos && part < std::stoi(name.substr(slash + 1)); ++part) {
      gpu.instances.push_back(
          &all_instances.emplace_back(Device{index,
                                             name,
                                             "MIG-" + std::to_string(index) + "-" + std::to_string(part),
                                             {},
                                             static_cast<unsigned>(part + 1)}));
    }
  }
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  while (variable("FAKE_NVML_INIT") == "hang") ::pause();
  if (const auto result = variable("FAKE_NVML_INIT"); !result.empty()) return std::stoi(result);
  std::call_once(listed, list_gpus);
  ++initialised;
  return kSuccess;
}

int nvmlShutdown() { return initialised-- > 0 ? kSuccess : kUninitialized; }
const char* nvmlErrorString(int result) {
  return result == kGpuIsLost ? "GPU is lost"
         : result == kUnknown ? "Unknown Error"
                              : "Driver/library version mismatch";
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(gpus.size());
  return initialised ? kSuccess : kUninitialized;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** handle) {
  if (index >= gpus.size()) return kInvalidArgument;
  *handle = &gpus[index];
  return gpus[index].name == "lost" ? kGpuIsLost : kSuccess;
}

int nvmlDeviceGetUUID(Device* device, char* buffer, unsigned size) { return copy_text(device->uuid, buffer, size); }
int nvmlDeviceGetName(Device* device, char* buffer, unsigned size) { return copy_text(device->name, buffer, size); }

int nvmlDeviceGetPciInfo_v3(Device* device, PciInfo* info) {
  return copy_text("00000000:B" + std::to_string(device->index) + ":00.0", info->bus_id, sizeof info->bus_id);
}

int nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
  if (device->instances.empty()) return kNotSupported;
  *current = *pending = 1;
  return kSuccess;
}

int nvmlDeviceGetMaxMigDeviceCount(Device*, unsigned* count) {
  *count = 7;
  return kSuccess;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device* device, unsigned slot, Device** handle) {
  if (slot >= device->instances.size()) return kNotFound;
  *handle = device->instances[slot];
  return kSuccess;
}

int nvmlDeviceGetGpuInstanceId(Device* device, unsigned* id) {
  *id = device->instance;
  return *id == kNoInstance ? kNotSupported : kSuccess;
}

int nvmlSystemGetDriverVersion(char* buffer, unsigned size) {
  return copy_text("570.1" + variable("FAKE_NVML_DRIVER"), buffer, size);
}

int nvmlDeviceGetMemoryInfo_v2(Device* device, Memory* memory) {
  if (memory->version != (sizeof(Memory) | 2U << 24)) return kVersionMismatch;
  const int result = read_state(device, "used", &memory->used);
  memory->total = (device->name == "P620" ? 2ULL : 80ULL) << 30;
  memory->reserved = 480ULL << 20;
  memory->free = memory->total - memory->reserved - memory->used;
  return result;
}

int nvmlDeviceGetUtilizationRates(Device* device, unsigned* rates) { return read_state(device, "busy", rates); }

int nvmlDeviceGetCurrentClocksThrottleReasons(Device* device, unsigned long long* reasons) {
  return read_state(device, "throttled", reasons);
}

int nvmlDeviceGetTotalEccErrors(Device* device, int kind, int period, unsigned long long* count) {
  return kind == 1 && period == 0 ? read_state(device, "ecc", count) : kInvalidArgument;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count, Process* processes) {
  const unsigned room = *count;
  *count = 0;
  Process process{};
  for (auto lines = state(device, "holders"); read_line(lines, process.pid, process.bytes, process.gpu_instance);
       ++*count) {
    if (*count < room) processes[*count] = process;
  }
  return *count > room ? kInsufficientSize : kSuccess;
}

int nvmlEventSetCreate(EventSet** events) {
  *events = &event_sets.emplace_back();
  return kSuccess;
}

int nvmlDeviceRegisterEvents(Device* device, unsigned long long types, EventSet* events) {
  if ((types & 8) != 0) events->gpus.insert(device->index);
  return kSuccess;
}

int nvmlEventSetWait_v2(EventSet* events, Event* event, unsigned milliseconds) {
  for (unsigned waited = 0; waited < milliseconds; waited += 10, ::usleep(10'000)) {
    std::ifstream lines("xids");
    unsigned gpu = 0;
    for (int line = 1; read_line(lines, gpu, event->data, event->gpu_instance); ++line) {
      if (line <= events->lines_seen || !events->gpus.contains(gpu)) continue;
      events->lines_seen = line;
      event->device = &gpus[gpu];
      event->type = 8;
      return kSuccess;
    }
  }
  return kTimeout;
}

int nvmlEventSetFree(EventSet*) { return kSuccess; }
}
