#pragma once

// Whether a restart should wait for the driver to free GPU memory. Pure.

#include <set>

#include "base/time.hpp"
#include "gpu/discovery/inventory.hpp"

namespace ddp::launcher {

inline constexpr Duration kMemoryTimeout = 20s;

/// The wait after one attempt. It is for what NVML lists under the job's processes, for kMemoryTimeout at most.
/// Much new memory that is listed under nobody may be the job's too, and is waited for only while it shrinks.
class GpuMemoryWait {
 public:
  GpuMemoryWait(gpu::Usages at_start, std::set<int> job_pids, TimePoint now)
      : at_start_(std::move(at_start)), job_pids_(std::move(job_pids)), began_(now), shrank_at_(now) {}

  struct Decision {
    std::string held;  ///< "1.5 GiB on GPU 2", or empty.
    bool wait = false;
  };

  Decision judge(const gpu::Usages& usages, TimePoint now);

  TimePoint began() const { return began_; }

 private:
  gpu::Usages at_start_;
  std::set<int> job_pids_;
  TimePoint began_;
  TimePoint shrank_at_;
  std::uint64_t least_unlisted_ = ~std::uint64_t{0};
};

}  // namespace ddp::launcher
