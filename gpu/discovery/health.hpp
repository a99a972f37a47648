#pragma once

// How GPUs are doing, by NVML. These calls may block for as long as the driver is stuck.

#include <functional>

#include "gpu/discovery/inventory.hpp"

namespace ddp::gpu {

Usages query_usage(const std::vector<Device>& devices);

struct Xid {
  unsigned gpu = 0;  ///< Device::index.
  std::uint64_t code = 0;
  std::optional<unsigned> instance;  ///< The one MIG instance that it is about, if any.

  bool operator==(const Xid&) const = default;
};

/// Reports the Xid events that concern these devices until `wanted`, which is asked every few seconds, says no more.
void follow_xids(const std::vector<Device>& devices, const std::function<void(Xid)>& on_event,
                 const std::function<bool()>& wanted);

}  // namespace ddp::gpu
