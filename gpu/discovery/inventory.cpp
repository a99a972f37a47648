#include "gpu/discovery/inventory.hpp"

#include <array>

#include "base/text.hpp"
#include "gpu/discovery/health.hpp"
#include "gpu/discovery/nvml.hpp"

namespace ddp::gpu {
namespace {

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

/// NVML prints "00000000:3B:00.0" where sysfs has "0000:3b:00.0".
std::string sysfs_spelling(std::string bus_id) {
  while (bus_id.starts_with('0') && bus_id.find(':') > 4) bus_id.erase(0, 1);
  return to_lower(bus_id);
}

template <class... Handle>
int read_text(const Nvml& nvml, const char* function, std::string& out, Handle... handle) {
  std::array<char, 96> text{};
  const int status = nvml.call(function, handle..., text.data(), static_cast<unsigned>(text.size()));
  out = text.data();
  return status;
}

int add_gpu(const Nvml& nvml, unsigned index, std::vector<Device>& devices) {
  Nvml::Handle handle = nullptr;
  Device gpu{.index = index};
  if (const int error = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &handle); error != Nvml::kSuccess)
    return error;
  if (const int error = read_text(nvml, "nvmlDeviceGetUUID", gpu.uuid, handle); error != Nvml::kSuccess) return error;
  read_text(nvml, "nvmlDeviceGetName", gpu.name, handle);
  if (PciInfo pci{}; nvml.call("nvmlDeviceGetPciInfo_v3", handle, &pci) == Nvml::kSuccess) {
    gpu.pci_address = sysfs_spelling(pci.bus_id.data());
  }

  unsigned mig_now = 0;
  unsigned mig_pending = 0;
  if (nvml.call("nvmlDeviceGetMigMode", handle, &mig_now, &mig_pending) != Nvml::kSuccess || mig_now == 0) {
    devices.push_back(gpu);
    return Nvml::kSuccess;
  }
  unsigned slots = 0;
  nvml.call("nvmlDeviceGetMaxMigDeviceCount", handle, &slots);
  for (unsigned slot = 0; slot < slots; ++slot) {
    Nvml::Handle instance = nullptr;
    if (nvml.call("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot, &instance) == Nvml::kSuccess &&
        read_text(nvml, "nvmlDeviceGetUUID", gpu.uuid, instance) == Nvml::kSuccess) {
      unsigned id = 0;
      const bool has_id = nvml.call("nvmlDeviceGetGpuInstanceId", instance, &id) == Nvml::kSuccess;
      gpu.instance = has_id ? std::optional(id) : std::nullopt;
      devices.push_back(gpu);
    }
  }
  return Nvml::kSuccess;
}

}  // namespace

Inventory query_nvml() {
  const Nvml nvml;
  unsigned count = 0;
  const int status = nvml.call("nvmlDeviceGetCount_v2", &count);
  if (status == Nvml::kDriverNotLoaded) return {};
  if (status != Nvml::kSuccess) return {.problems = {"the NVIDIA driver does not answer: " + nvml.explain(status)}};
  Inventory found{.has_driver = true};
  read_text(nvml, "nvmlSystemGetDriverVersion", found.driver_version);
  for (unsigned index = 0; index < count; ++index) {
    const int error = add_gpu(nvml, index, found.devices);
    if (error != Nvml::kSuccess && error != Nvml::kNoPermission) {
      found.problems.push_back("GPU " + std::to_string(index) + " is left out: " + nvml.explain(error));
    }
  }
  found.usage = query_usage(found.devices);
  return found;
}

}  // namespace ddp::gpu
