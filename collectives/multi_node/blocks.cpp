#include "collectives/multi_node/blocks.hpp"

namespace ddp::detail {

Blocks::Blocks(const RankTable& rank_table) {
  const bool has_one_node = std::ssize(rank_table.ranks_on_node()) == rank_table.size();
  for (int rank = 0; rank < rank_table.size(); ++rank) {
    if (rank > 0 && !has_one_node && rank_table.member(rank).node == rank_table.member(rank - 1).node) {
      ++all.back().size;
    } else {
      all.push_back({rank, 1});
    }
  }
  own = index_of(rank_table.rank);
  for (const auto& block : all)
    slot_bytes = std::min(slot_bytes, shm::Layout(static_cast<std::size_t>(block.size)).slot_bytes);
}

int Blocks::index_of(int rank) const {
  return static_cast<int>(std::ranges::upper_bound(all, rank, {}, &shm::Block::first) - all.begin()) - 1;
}

}  // namespace ddp::detail
