#pragma once

// The failures that the launcher recognises. To add one, add a function to the table in failure_rules.cpp, a
// row to docs/guides/troubleshooting.md and a test.

#include "launcher/diagnosis/evidence.hpp"

namespace ddp::launcher {

/// The port that a failure's error says is taken.
std::optional<std::uint16_t> busy_port(const protocol::WorkerFailure& failure);

bool may_be_full_disk(const protocol::WorkerFailure& failure);

/// At most two findings, those that hardware or the kernel vouch for first. Pure.
std::vector<Finding> diagnose(const Evidence& evidence);

/// For a Python job that succeeded at once, and showed no sign of having done anything.
Finding did_nothing(const Program& program, Duration lasted);

/// For ranks that exited with status 0 just after a traceback.
Finding ended_on_error(const std::vector<int>& ranks, const std::string& exception);

Finding nan_metric(const std::string& name, int rank, std::optional<std::int64_t> step);

// These are the same whether the job fails of them or hangs.
bool names_shared_memory(std::string_view error);
Finding shared_memory_ran_out(std::string evidence, bool likely);
Finding nested_launcher(std::string evidence);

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
