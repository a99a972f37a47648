#pragma once

// The back end for host memory on one node.

#include "collectives/core/backend.hpp"
#include "collectives/shm/collectives.hpp"

namespace ddp::detail {

class Bootstrap;

namespace shm {

/// The block's leader makes the segment and hands its descriptor to the others. Collective within the block.
std::shared_ptr<Segment> share_segment(GroupContext& context, Block block, Bootstrap& bootstrap);

/// This rank's place in its block. The others can tell when it ends.
struct BlockMember {
  BlockMember(GroupContext& context, Block block, std::shared_ptr<Segment> shared)
      : segment(std::move(shared)), endpoint{context, *segment, block} {
    segment->attach(endpoint.rank);
  }
  BlockMember(BlockMember&&) = delete;
  ~BlockMember() { segment->area(endpoint.rank).presence = Presence::left; }

  void share(const Failure& failure) const { segment->publish(failure.as_seen_by_peers(endpoint.context.rank_table)); }

  std::shared_ptr<Segment> segment;
  Endpoint endpoint;
  Steps steps{endpoint};
  Collectives collectives{endpoint, steps};
};

/// Ranks may be threads that share one Segment object, which is how ThreadSanitizer gets to see them.
std::unique_ptr<HostBackend> make_backend(GroupContext& context, std::shared_ptr<Segment> segment);

}  // namespace shm
}  // namespace ddp::detail
