#pragma once

// The failures that the launcher recognises. To add one, add a function to the table in failure_rules.cpp, a
// row to docs/guides/troubleshooting.md and a test.

#include "base/text.hpp"
#include "gpu/discovery/health.hpp"
#include "launcher/diagnosis/memory.hpp"
#include "launcher/plan/node_plan.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

using protocol::Finding;

/// What a worker's GPUs went through during the attempt.
struct GpuEvidence {
  std::vector<gpu::Xid> xids;
  gpu::Usages at_start;
  gpu::Usages at_end;  ///< When the job's processes had gone, so any holders are strangers.
};

struct Evidence {
  const protocol::WorkerFailure& failure;
  const JobSpec& spec;
  const NodePlan& plan;
  const gpu::WorkerGpu& gpu;
  const Environment& environment;
  MemoryEvidence memory;
  GpuEvidence gpus;
  std::string port_holder;       ///< Of busy_port().
  std::string_view stderr_tail;  ///< Much more than the failure's excerpt.
};

/// The port that a failure's error says is taken.
std::optional<std::uint16_t> busy_port(const protocol::WorkerFailure& failure);

/// At most two findings, those that hardware or the kernel vouch for first. Pure.
std::vector<Finding> diagnose(const Evidence& evidence);

/// The driver logs this for a process that is killed in the middle of a kernel, as stopped peers are.
inline constexpr std::uint64_t kXidOfAKill = 45;

/// "Xid 79 (it has fallen off the bus)".
std::string describe_xid(std::uint64_t code);

/// For a Python job that succeeded at once, and showed no sign of having done anything.
Finding did_nothing(const Program& program, Duration lasted);

inline constexpr std::string_view kCountAcrossNodes =
    "give each process the rank RANK * nprocs + index, in a world of WORLD_SIZE * nprocs, and leave MASTER_ADDR and "
    "MASTER_PORT alone";

/// For a node with several workers, each of which runs the whole script.
inline protocol::Finding spawned_by_each_worker(std::ptrdiff_t workers, std::string evidence) {
  return {"own_workers",
          fmt::format("each of the node's {} workers starts processes of its own, which take the same ranks", workers),
          std::move(evidence), "use --nproc-per-node 1, or remove mp.spawn and take the rank from RANK", true};
}

}  // namespace ddp::launcher
