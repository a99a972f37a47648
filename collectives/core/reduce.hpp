#pragma once

#include <span>

#include "ddp/ddp.hpp"

namespace ddp::detail {

/// output[i] = inputs[0][i] op inputs[1][i] op ..., from left to right, so equal inputs give equal bits wherever
/// it runs. Types narrower than float are combined as float and rounded once. A NaN wins in min and max.
/// `output` may be one of the inputs.
void reduce(std::byte* output, std::span<const std::byte* const> inputs, std::size_t count, DataType type, Op op);

/// The same reduction in stages, each with the inputs of some consecutive ranks. The bits are those of a single stage.
struct Stage {
  /// The running totals from the stage before, or null in the first.
  const std::byte* totals = nullptr;
  /// In the last stage, the number of inputs in all stages. Otherwise 0, and the output is running totals.
  std::size_t all_inputs = 0;
};
void reduce(std::byte* output, std::span<const std::byte* const> inputs, std::size_t count, DataType type, Op op,
            Stage stage);

/// The bytes of one running total.
constexpr std::size_t size_of_total(DataType type) {
  return type >= DataType::float16 ? std::max(size_of(type), sizeof(float)) : size_of(type);
}

/// One rank's part of a buffer that is divided evenly among the ranks, on cache-line boundaries. Late ranks may get
/// none.
struct Share {
  Share(std::size_t total_bytes, std::size_t ranks, std::size_t rank) {
    constexpr std::size_t kLine = 64;
    const std::size_t each = (total_bytes + ranks * kLine - 1) / (ranks * kLine) * kLine;
    offset = std::min(total_bytes, each * rank);
    bytes = std::min(total_bytes - offset, each);
  }

  std::size_t offset;
  std::size_t bytes;
};

}  // namespace ddp::detail
