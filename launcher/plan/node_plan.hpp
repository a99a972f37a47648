#pragma once

#include <functional>

#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// What planning needs to know of the machine.
struct Machine {
  gpu::Inventory inventory;
  gpu::CpuSet cpus;
  std::function<std::optional<int>()> cpu_quota;
  std::string sysfs = "/sys";
};

/// How many workers this launcher starts, and which GPU and CPUs each has. It holds for every attempt.
struct NodePlan {
  struct Slot {
    gpu::WorkerGpu gpu;
    gpu::CpuSet cpus;  ///< Empty to inherit.
  };

  std::vector<Slot> slots;
  std::vector<gpu::Gpu> gpus;        ///< The job's on this node.
  std::vector<gpu::Device> devices;  ///< Those of NVML's that are known to be among them, in any order.
  gpu::Usages gpu_usage;             ///< Before any worker started.
  int first_local_rank = 0;          ///< Above 0 where a scheduler runs several launchers on the machine.
  int local_world_size = 1;
  bool needs_pci_order = false;
  bool follows_hip_list = false;  ///< HIP_VISIBLE_DEVICES has listed the GPUs, and must change with CUDA's variable.
  std::string binding;            ///< For the start line: the GPUs, the mode and the reason for it.
  std::vector<Notice> notices;

  int workers() const { return static_cast<int>(slots.size()); }
};

/// Throws LaunchError if the machine cannot give what was asked for.
NodePlan plan_node(const JobSpec& spec, const Machine& machine, const Environment& environment);

}  // namespace ddp::launcher
