#pragma once

// Which GPUs a job may use, and how to name each so that CUDA takes the right one.

#include <optional>

#include "gpu/discovery/inventory.hpp"

namespace ddp::gpu {

struct Gpu {
  std::string entry;             ///< For CUDA_VISIBLE_DEVICES.
  std::optional<Device> device;  ///< Empty if we cannot know which device CUDA means by the entry.

  bool is_mig() const { return entry.starts_with("MIG-"); }
};

struct VisibleGpus {
  std::vector<Gpu> gpus;
  /// The entries are NVML's numbers, which CUDA shares only under CUDA_DEVICE_ORDER=PCI_BUS_ID.
  bool needs_pci_order = false;
  std::vector<std::string> warnings;
};

/// The inherited CUDA_VISIBLE_DEVICES as CUDA would read it, or else all that NVML lists. Inherited
/// entries are kept as they are spelt, so they keep their meaning whatever order CUDA uses.
VisibleGpus visible_gpus(const Inventory& inventory, const std::optional<std::string>& inherited_list,
                         const std::optional<std::string>& inherited_order);

/// Whether the GPUs are whole ones of several models, which CUDA by default does not number as NVML does.
bool are_unlike(const std::vector<Device>& devices);

/// All of the machine's GPUs by CUDA's own numbers, of which we cannot know what devices they mean.
VisibleGpus in_cudas_order(const Inventory& inventory);

/// A warning that names the models of unlike GPUs, and the --gpus list for those with the most memory.
std::string describe_unlike(const Inventory& inventory);

/// Positions in `visible` for a --gpus list of positions, ranges ("0-3") and UUID prefixes. Throws BindingError.
std::vector<std::size_t> select_gpus(const std::vector<Gpu>& visible, const std::string& list);

/// The entries with commas between them.
std::string join_entries(const std::vector<Gpu>& gpus);

}  // namespace ddp::gpu
