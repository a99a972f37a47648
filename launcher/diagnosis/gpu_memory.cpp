#include "launcher/diagnosis/gpu_memory.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

/// A desktop, or a small process in another container, takes less and is not listed.
constexpr std::uint64_t kMuchMemory = std::uint64_t{1} << 30;
constexpr Duration kTimeToShrink = 3s;

std::uint64_t excess(std::uint64_t amount, std::uint64_t part) { return amount - std::min(amount, part); }

std::uint64_t unlisted(const gpu::Usage& usage) {
  return excess(usage.memory_used.value_or(0), usage.listed_bytes() + usage.other_instances);
}

}  // namespace

GpuMemoryWait::Decision GpuMemoryWait::judge(const gpu::Usages& usages, TimePoint now) {
  std::string held;
  std::uint64_t all_listed = 0;
  std::uint64_t all_unlisted = 0;
  for (const auto& [index, usage] : usages) {
    std::uint64_t listed = 0;
    for (const auto& [pid, bytes] : usage.holders) listed += job_pids_.contains(pid) ? bytes : 0;
    auto grown = excess(unlisted(usage), unlisted(at_start_[index]));
    if (grown < kMuchMemory) grown = 0;
    if (held.empty() && listed + grown > 0) held = fmt::format("{} on GPU {}", format_bytes(listed + grown), index);
    all_listed += listed;
    all_unlisted += grown;
  }
  if (all_unlisted < least_unlisted_) shrank_at_ = now;
  least_unlisted_ = std::min(least_unlisted_, all_unlisted);
  const bool may_be_freed = all_listed > 0 || (all_unlisted > 0 && now - shrank_at_ < kTimeToShrink);
  return {held, may_be_freed && now - began_ < kMemoryTimeout};
}

}  // namespace ddp::launcher
