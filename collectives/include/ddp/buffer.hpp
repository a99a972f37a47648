#pragma once

// Typed views of host or device memory: what the collectives take.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ddp/floats.hpp"

// CUDA's own types, so that spans of them work without this header including CUDA's.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace ddp {

/// The values are stored in checkpoints and never change.
enum class DataType : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3,
  float8_e5m2,
};

std::string_view to_string(DataType type);

/// The bytes of one element.
constexpr std::size_t size_of(DataType type) {
  switch (type) {
    case DataType::float16:
    case DataType::bfloat16: return 2;
    case DataType::int32:
    case DataType::uint32:
    case DataType::float32: return 4;
    case DataType::int64:
    case DataType::uint64:
    case DataType::float64: return 8;
    default: return 1;
  }
}

namespace detail {

template <class T>
constexpr std::optional<DataType> data_type_of() {
  if constexpr (std::integral<T> && !std::same_as<T, bool>) {
    if (sizeof(T) == 1) return std::is_signed_v<T> ? DataType::int8 : DataType::uint8;
    if (sizeof(T) == 4) return std::is_signed_v<T> ? DataType::int32 : DataType::uint32;
    if (sizeof(T) == 8) return std::is_signed_v<T> ? DataType::int64 : DataType::uint64;
  }
  if (std::same_as<T, std::byte>) return DataType::uint8;
  if (std::same_as<T, float>) return DataType::float32;
  if (std::same_as<T, double>) return DataType::float64;
  if (std::same_as<T, Half> || std::same_as<T, __half>) return DataType::float16;
  if (std::same_as<T, BFloat16> || std::same_as<T, __nv_bfloat16>) return DataType::bfloat16;
  if (std::same_as<T, Float8E4M3> || std::same_as<T, __nv_fp8_e4m3>) return DataType::float8_e4m3;
  if (std::same_as<T, Float8E5M2> || std::same_as<T, __nv_fp8_e5m2>) return DataType::float8_e5m2;
  return std::nullopt;
}

/// A function, since GCC 11 cannot deduce a span's arguments in an alias.
template <class Range>
auto span_of(Range&& range) -> decltype(std::span{std::forward<Range>(range)});

template <class Range>
using ElementOf = typename decltype(span_of(std::declval<Range>()))::element_type;

template <class Void>
class BasicBuffer {
 public:
  BasicBuffer() = default;
  BasicBuffer(Void* data, std::size_t count, DataType type) : data_(data), count_(count), type_(type) {}

  /// From a span, vector or array.
  template <class Range>
    requires std::convertible_to<ElementOf<Range>*, Void*>
  BasicBuffer(Range&& range) {  // NOLINT(bugprone-forwarding-reference-overload): a buffer is no range
    constexpr auto kType = data_type_of<std::remove_const_t<ElementOf<Range>>>();
    static_assert(kType.has_value(), "ddp has no such element type; to move it, pass std::as_writable_bytes(span)");
    const auto elements = std::span(std::forward<Range>(range));
    *this = {elements.data(), elements.size(), *kType};
  }

  /// A ConstBuffer from a Buffer.
  template <std::same_as<void> Other>
    requires std::is_const_v<Void>
  BasicBuffer(const BasicBuffer<Other>& other) : BasicBuffer(other.data(), other.count(), other.type()) {}

  Void* data() const { return data_; }
  std::size_t count() const { return count_; }
  DataType type() const { return type_; }
  std::size_t size_bytes() const { return count_ * size_of(type_); }

 private:
  Void* data_ = nullptr;
  std::size_t count_ = 0;
  DataType type_ = DataType::uint8;
};

}  // namespace detail

/// Views own nothing. They convert from a std::span, std::vector or std::array, or take a pointer, a count and a type.
using Buffer = detail::BasicBuffer<void>;
using ConstBuffer = detail::BasicBuffer<const void>;

}  // namespace ddp
