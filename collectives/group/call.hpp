#pragma once

#include "collectives/core/rank_table.hpp"
#include "collectives/core/request.hpp"

namespace ddp::detail {

/// The arguments of a public call, as the program gave them.
struct Call {
  Kind kind;
  ConstBuffer input;
  Buffer output;
  Op op = Op::sum;
  int peer = kNoRank;
  Stream stream = nullptr;
  Place where;
  /// For the calls whose pieces vary.
  std::span<const std::size_t> input_counts;
  std::span<const std::size_t> output_counts;
};

/// Checks the arguments and finds out where the buffers live. A call with no elements counts as one on the host,
/// as an empty buffer lives nowhere, unless its pieces vary. Throws UsageError.
Request validate(const Call& call, const RankTable& rank_table);

}  // namespace ddp::detail
