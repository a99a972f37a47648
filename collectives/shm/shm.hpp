#pragma once

// The back end for host memory on one node.

#include "collectives/core/backend.hpp"

namespace ddp::detail {

class Bootstrap;

namespace shm {

class Segment;

/// Rank 0 makes the segment and hands its descriptor to the others. Collective.
std::shared_ptr<Segment> share_segment(GroupContext& context, Bootstrap& bootstrap);

/// Ranks may be threads that share one Segment object, which is how ThreadSanitizer gets to see them.
std::unique_ptr<HostBackend> make_backend(GroupContext& context, std::shared_ptr<Segment> segment);

}  // namespace shm
}  // namespace ddp::detail
