#pragma once

#include "collectives/shm/endpoint.hpp"

namespace ddp::detail {

/// A group cut into blocks. Only ranks that follow each other can share a block, or a reduction could not keep the
/// order of the ranks. So a node whose ranks are not consecutive has several.
struct Blocks {
  /// If a rank asks for Backend::gloo although all are on one node, each rank is a block.
  explicit Blocks(const RankTable& rank_table);

  int count() const { return static_cast<int>(all.size()); }
  /// Counts round in a ring.
  const shm::Block& at(int index) const { return all[static_cast<std::size_t>((index % count() + count()) % count())]; }
  int index_of(int rank) const;

  std::vector<shm::Block> all;
  /// The index of this rank's.
  int own = 0;
  /// What fits into a slot of any block.
  std::size_t slot_bytes = SIZE_MAX;
};

}  // namespace ddp::detail
