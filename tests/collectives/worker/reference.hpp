#pragma once

// Reductions written as plainly as possible, one element at a time, with nothing of the library's kernels.

#include <cmath>
#include <cstring>
#include <ddp/ddp.hpp>

namespace ddp::test {

using Bytes = std::vector<std::byte>;

inline constexpr int kTypeCount = static_cast<int>(DataType::float8_e5m2) + 1;

/// Calls `use` with a value of the C++ type.
void with_type(DataType type, const auto& use) {
  const auto use_if_it_fits = [&](auto value) {
    if (*detail::data_type_of<decltype(value)>() == type) use(value);
  };
  const auto among = [&](auto... values) { (use_if_it_fits(values), ...); };
  among(std::int8_t{}, std::uint8_t{}, std::int32_t{}, std::uint32_t{}, std::int64_t{}, std::uint64_t{}, Half{},
        BFloat16{}, float{}, double{}, Float8E4M3{}, Float8E5M2{});
}

template <class T>
using Widened = std::conditional_t<std::is_class_v<T>, float, T>;

template <class T>
Widened<T> element(const Bytes& bytes, std::size_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
  return Widened<T>(value);
}

template <class T>
void set_element(Bytes& bytes, std::size_t index, T value) {
  std::memcpy(bytes.data() + index * sizeof(T), &value, sizeof(T));
}

template <class T>
T reference_step(T total, T next, Op op) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if (op == Op::min) return next < total ? next : total;
  if (op == Op::max) return next > total ? next : total;
  return static_cast<T>(op == Op::product ? Wrapping(total) * Wrapping(next) : Wrapping(total) + Wrapping(next));
}

/// In rank order.
inline Bytes reference_reduce(const std::vector<Bytes>& inputs, DataType type, Op op) {
  Bytes result(inputs[0].size());
  with_type(type, [&]<class T>(T) {
    for (std::size_t i = 0; i < result.size() / sizeof(T); ++i) {
      auto total = element<T>(inputs[0], i);
      for (std::size_t rank = 1; rank < inputs.size(); ++rank) {
        total = reference_step(total, element<T>(inputs[rank], i), op);
      }
      if (op == Op::average) total /= static_cast<Widened<T>>(inputs.size());
      set_element(result, i, T(total));
    }
  });
  return result;
}

}  // namespace ddp::test
