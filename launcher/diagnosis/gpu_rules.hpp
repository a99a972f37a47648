#pragma once

// The rules for failures of GPUs and of their use. The table in failure_rules.cpp gives their order. Pure.

#include "launcher/diagnosis/evidence.hpp"

namespace ddp::launcher {

Match gpu_lost(const Evidence& seen);
Match gpu_memory_errors(const Evidence& seen);
Match gpu_event(const Evidence& seen);
Match gpu_out_of_memory(const Evidence& seen);
Match invalid_ordinal(const Evidence& seen);
Match duplicate_gpu(const Evidence& seen);

/// `index` is NVML's, and `sign` is how the loss showed.
Finding lost_gpu_finding(unsigned index, const std::string& sign);

/// The driver logs this for a process that is killed in the middle of a kernel, as stopped peers are.
inline constexpr std::uint64_t kXidOfAKill = 45;
inline constexpr std::uint64_t kXidOffTheBus = 79;

/// "Xid 79 (it has fallen off the bus)".
std::string describe_xid(std::uint64_t code);

}  // namespace ddp::launcher
