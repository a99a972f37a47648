#pragma once

#include <string>
#include <vector>

#include "gpu/discovery/numa.hpp"

namespace ddp::launcher {

/// This process's affinity.
gpu::CpuSet allowed_cpus();

/// The tightest CPU quota of this process's cgroups (v1 or v2) and their ancestors, rounded up.
/// `root` is put before /proc and /sys.
std::optional<int> cpu_quota(const std::string& root = "");

/// The folders of this process's cgroups that may have `controller` (v1 or v2), each followed by its ancestors.
/// Some may not exist: a container can see its own group at the mount point. `root` is put before /proc and /sys.
std::vector<std::string> own_cgroups(const std::string& controller, const std::string& root = "");

}  // namespace ddp::launcher
