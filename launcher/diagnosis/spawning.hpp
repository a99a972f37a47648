#pragma once

// What to tell a script that starts its own processes, as with torch.multiprocessing.spawn, whether it hangs or fails.

#include "base/text.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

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
