#pragma once

// Collectives over several blocks. The ranks of a block hand their data to its leader through shared memory, and only
// the leaders use the network. Gathers, scatters and all-to-alls go straight from rank to rank instead, as each of
// their bytes crosses the network once either way.

#include "collectives/multi_node/blocks.hpp"
#include "collectives/shm/shm.hpp"
#include "collectives/tcp/exchange.hpp"

namespace ddp::detail {

/// One collective in progress on one rank.
class MultiNodeCollective {
 public:
  /// `scratch` only saves allocations.
  MultiNodeCollective(const Request& request, const Blocks& blocks, shm::BlockMember& member,
                      tcp::Connections& connections, std::vector<std::byte>& scratch)
      : request_(request),
        blocks_(blocks),
        member_(member),
        exchange_(member.endpoint.context, connections, request, &member.segment->area(member.endpoint.rank).progress),
        scratch_(scratch) {}

  void run();

 private:
  using Bytes = std::span<const std::byte>;

  /// A part of the reduced or broadcast bytes.
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  void exchange_pieces();
  void all_gather();
  void gather_and_compute();
  void broadcast_in_ring();
  void reduce_in_chain();

  /// Each leader compares its call with that of the one before it. So a difference is found at once, even between
  /// algorithms that would never send each other a byte.
  void compare_calls();

  /// One step in the block. Each rank gives `up`. The leader then runs `lead`, which finds those bytes with given(),
  /// and returns the bytes for all ranks. Returns where this rank finds them.
  const std::byte* step(Bytes up, const auto& lead);
  const std::byte* given(int rank) const;

  /// Among the leaders, who each have their own block's part of `buffer`, and end with all of it.
  /// It may return before all is sent. `offset_of` takes a rank, or the group's size.
  void all_gather_blocks(std::byte* buffer, const auto& offset_of);

  /// What `rank` keeps of a reduction or a broadcast.
  Range wanted_by(int rank) const;
  /// Copies this rank's share of that part of the result to its output.
  void keep(Range part, const std::byte* bytes) const;
  std::size_t slice_bytes() const;
  std::byte* scratch(std::size_t bytes);

  const Request& request_;
  const Blocks& blocks_;
  shm::BlockMember& member_;
  tcp::Exchange exchange_;
  std::vector<std::byte>& scratch_;
  const Kind kind_ = request_.signature.kind;
  const int root_ = request_.signature.peer;
  const int rank_ = member_.endpoint.context.rank_table.rank;
  const int size_ = member_.endpoint.context.rank_table.size();
  const shm::Block block_ = member_.endpoint.block;
  /// Of each rank's input, in a reduction or a broadcast.
  const std::size_t bytes_ = request_.bytes() * static_cast<std::size_t>(kind_ == Kind::reduce_scatter ? size_ : 1);
  const std::byte* own_step_input_ = nullptr;
};

}  // namespace ddp::detail
