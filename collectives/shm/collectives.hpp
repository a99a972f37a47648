#pragma once

// Collectives in lock step.

#include "collectives/shm/steps.hpp"

namespace ddp::detail::shm {

class Collectives {
 public:
  Collectives(const Endpoint& endpoint, Steps& steps) : self_(endpoint), steps_(steps), sources_(endpoint.ranks) {}

  /// For a block that is the whole group.
  void run(const Request& request);

  /// Moves those of the pieces that go from one rank of the block to another.
  void exchange(const Request& request, const Pieces& pieces);

 private:
  void reduce_whole(const Request& request, std::size_t offset, std::size_t bytes);
  void reduce_by_shares(const Request& request, std::size_t offset, std::size_t bytes);
  void broadcast(const Request& request, std::size_t offset, std::size_t bytes);
  void gather(const Request& request, std::size_t offset, std::size_t bytes);
  void scatter(const Request& request, std::size_t offset, std::size_t bytes);
  void reduce_scatter(const Request& request, std::size_t offset, std::size_t bytes);
  void all_to_all(const Request& request, std::size_t offset, std::size_t bytes);

  /// Checks that each rank sends this one what it expects. Returns the size of the longest piece between two ranks.
  std::size_t compare_sizes(const Request& request, std::span<const Piece> to, std::span<const Piece> from);
  std::size_t piece_of_slot() const { return self_.segment.slot_bytes() / self_.ranks / 64 * 64; }

  /// Puts this part of each other rank's piece of the input into the outbox, side by side.
  void offer_pieces(const Request& request, std::size_t offset, std::size_t bytes);

  /// Reduces what the others posted, from `posted_offset` on, with `own` in this rank's place.
  void reduce_posted(const Request& request, std::byte* output, const std::byte* own, std::size_t posted_offset,
                     std::size_t bytes);

  const Endpoint& self_;
  Steps& steps_;
  std::vector<const std::byte*> sources_;
};

}  // namespace ddp::detail::shm
