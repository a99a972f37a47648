#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace ddp::gpu {

/// A request that this machine's GPUs cannot meet. The message says why, and what to do.
class BindingError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A whole GPU, or one MIG instance of a GPU that is split.
struct Device {
  unsigned index = 0;  ///< NVML's number for the GPU, which follows PCI order.
  std::string uuid;    ///< "GPU-..." or "MIG-...".
  std::string name;
  std::string pci_address;           ///< As sysfs spells it: "0000:3b:00.0".
  std::optional<unsigned> instance;  ///< Under MIG, its GPU instance, by which events and processes are told apart.

  bool is_mig() const { return uuid.starts_with("MIG-"); }
  /// Whether what happens on that GPU, in that instance if one is given, happens on this device.
  bool is_at(unsigned gpu, std::optional<unsigned> gpu_instance) const {
    return index == gpu && (!instance || !gpu_instance || instance == gpu_instance);
  }
};

/// Of a whole GPU, except that holders in other MIG instances are left out. What NVML does not tell stays empty.
/// A value of Usage::throttled_by, which many busy GPUs have.
inline constexpr const char* kPowerLimit = "its power limit";

struct Usage {
  std::string lost;  ///< What shows that the GPU can no longer be used, if it cannot.
  std::optional<int> busy_percent;
  std::string throttled_by;                  ///< What keeps its clock down, if anything does.
  std::optional<std::uint64_t> memory_used;  ///< Without what the driver reserves.
  std::optional<std::uint64_t> memory_total;
  std::uint64_t uncorrected_errors = 0;  ///< Of ECC, since the driver was loaded.
  std::map<int, std::uint64_t> holders;  ///< Bytes by pid. In a container the pids may be the host's.
  std::uint64_t other_instances = 0;     ///< What the holders that are left out hold.

  std::uint64_t listed_bytes() const {
    std::uint64_t bytes = 0;
    for (const auto& holder : holders) bytes += holder.second;
    return bytes;
  }
};

/// By Device::index.
using Usages = std::map<unsigned, Usage>;

struct Inventory {
  bool has_driver = false;
  std::string driver_version;
  std::vector<Device> devices;
  Usages usage;
  std::vector<std::string> problems;  ///< A driver or GPU that is there but does not answer.
};

/// Asks libnvidia-ml.so.1, if there is one. Creates no CUDA context, but may start threads and take seconds.
Inventory query_nvml();

}  // namespace ddp::gpu
