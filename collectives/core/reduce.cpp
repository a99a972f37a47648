#include "collectives/core/reduce.hpp"

#include <array>
#include <cstring>

namespace ddp::detail {
namespace {

struct Job {
  std::byte* output;
  std::span<const std::byte* const> inputs;
  std::size_t count;
  DataType type;
  Op op;
  Stage stage;
};

template <class T>
using Accumulator = std::conditional_t<std::is_class_v<T>, float, T>;

template <Op kOp, class T>
T combine(T left, T right) {
  if constexpr (kOp == Op::min || kOp == Op::max) {
    const bool better = kOp == Op::min ? right < left : right > left;
    return better || right != right ? right : left;  // NOLINT(misc-redundant-expression): a NaN test that vectorises
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;  // Wraps, where signed overflow is undefined.
    return static_cast<T>(combine<kOp>(static_cast<Unsigned>(left), static_cast<Unsigned>(right)));
  } else {
    return static_cast<T>(kOp == Op::sum ? left + right : left * right);
  }
}

template <class T>
T divide(T sum, std::size_t ranks) {
  // Wide enough for the number of ranks, which a byte is not.
  using Divisor = std::conditional_t<sizeof(T) == 1, int, T>;
  return static_cast<T>(sum / static_cast<Divisor>(ranks));
}

/// Works through blocks that stay in the first-level cache, so each input is read once and the output written once.
template <class T, Op kOp>
void reduce_blocks(const Job& job) {
  using Wide = Accumulator<T>;
  alignas(64) std::array<Wide, 1024 / sizeof(Wide)> block;
  Wide* totals = block.data();
  const bool average = job.op == Op::average;
  for (std::size_t start = 0; start < job.count; start += block.size()) {
    const std::size_t size = std::min(block.size(), job.count - start);
    const auto input = [&](std::size_t rank) { return reinterpret_cast<const T*>(job.inputs[rank]) + start; };
    const T* first = input(0);
    std::size_t rank = 0;
    if (job.stage.totals != nullptr) {
      std::memcpy(totals, job.stage.totals + start * sizeof(Wide), size * sizeof(Wide));
    } else if (job.inputs.size() == 1) {
      for (std::size_t i = 0; i < size; ++i) totals[i] = Wide(first[i]);
      rank = 1;
    } else {
      const T* second = input(1);
      for (std::size_t i = 0; i < size; ++i) totals[i] = combine<kOp>(Wide(first[i]), Wide(second[i]));
      rank = 2;
    }
    for (; rank < job.inputs.size(); ++rank) {
      const T* next = input(rank);
      for (std::size_t i = 0; i < size; ++i) totals[i] = combine<kOp>(totals[i], Wide(next[i]));
    }
    if (job.stage.all_inputs == 0) {
      std::memcpy(job.output + start * sizeof(Wide), totals, size * sizeof(Wide));
      continue;
    }
    if (kOp == Op::sum && average) {
      const std::size_t ranks = job.stage.all_inputs;
      for (std::size_t i = 0; i < size; ++i) totals[i] = divide(totals[i], ranks);
    }
    T* output = reinterpret_cast<T*>(job.output) + start;
    for (std::size_t i = 0; i < size; ++i) output[i] = T(totals[i]);
  }
}

template <class T>
void reduce_as(const Job& job) {
  switch (job.op) {
    case Op::sum:
    case Op::average: return reduce_blocks<T, Op::sum>(job);
    case Op::product: return reduce_blocks<T, Op::product>(job);
    case Op::min: return reduce_blocks<T, Op::min>(job);
    case Op::max: return reduce_blocks<T, Op::max>(job);
  }
}

void reduce_any(const Job& job) {
  switch (job.type) {
    case DataType::int8: return reduce_as<std::int8_t>(job);
    case DataType::uint8: return reduce_as<std::uint8_t>(job);
    case DataType::int32: return reduce_as<std::int32_t>(job);
    case DataType::uint32: return reduce_as<std::uint32_t>(job);
    case DataType::int64: return reduce_as<std::int64_t>(job);
    case DataType::uint64: return reduce_as<std::uint64_t>(job);
    case DataType::float16: return reduce_as<Half>(job);
    case DataType::bfloat16: return reduce_as<BFloat16>(job);
    case DataType::float32: return reduce_as<float>(job);
    case DataType::float64: return reduce_as<double>(job);
    case DataType::float8_e4m3: return reduce_as<Float8E4M3>(job);
    case DataType::float8_e5m2: return reduce_as<Float8E5M2>(job);
  }
}

#ifdef __x86_64__
/// The same code once more with wider vectors. Fused multiply-add stays off, so the bits are the same.
[[gnu::target("avx2"), gnu::flatten]] void reduce_any_with_avx2(const Job& job) { reduce_any(job); }
#endif

}  // namespace

void reduce(std::byte* output, std::span<const std::byte* const> inputs, std::size_t count, DataType type, Op op) {
  reduce(output, inputs, count, type, op, {.all_inputs = inputs.size()});
}

void reduce(std::byte* output, std::span<const std::byte* const> inputs, std::size_t count, DataType type, Op op,
            Stage stage) {
  const Job job{output, inputs, count, type, op, stage};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return reduce_any_with_avx2(job);
#endif
  reduce_any(job);
}

}  // namespace ddp::detail
