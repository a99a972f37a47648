#pragma once

// One call of the public API, as the back ends see it.

#include <array>
#include <cstring>

#include "base/time.hpp"
#include "ddp/ddp.hpp"

namespace ddp::detail {

enum class Kind : std::uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  gather,
  scatter,
  reduce_scatter,
  all_to_all,
  barrier,
  send,
  recv,
  // The first steps of longer calls have kinds of their own, so that they match nothing else. init is a
  // barrier, and the others are all-gathers.
  init,
  split,
  all_gather_bytes,
  gather_bytes,
};

std::string_view to_string(Kind kind);

inline constexpr int kNoRank = -1;

/// What the ranks must agree on.
struct Signature {
  Kind kind = Kind::barrier;
  DataType type = DataType::uint8;
  Op op = Op::sum;
  Memory memory = Memory::host;
  /// The root, or the other end of a message.
  std::int32_t peer = kNoRank;
  /// The elements of the buffer, or of one piece where there are pieces.
  std::uint64_t count = 0;

  bool operator==(const Signature&) const = default;
  bool is_message() const { return kind == Kind::send || kind == Kind::recv; }
};

/// Whether the two ends of a message agree.
inline bool same_message(const Signature& sent, const Signature& wanted) {
  return sent.type == wanted.type && sent.count == wanted.count && sent.memory == wanted.memory;
}

struct Request {
  Signature signature;
  /// Null on a rank that gives, or takes, nothing. In-place operations have both the same.
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  Stream stream = nullptr;
  std::source_location where;
  /// Counts the group's collectives on this kind of memory, from 1. It is 0 for messages.
  std::uint64_t sequence = 0;
  Duration timeout{};
  /// Asks a host back end to compare the ranks' signatures and move no data.
  bool compare_only = false;

  std::size_t bytes() const { return compare_only ? 0 : signature.count * size_of(signature.type); }
};

/// A request as another process can read it.
struct CallRecord {
  CallRecord() = default;
  explicit CallRecord(const Request& request);

  Signature signature;
  std::uint64_t sequence = 0;
  std::uint32_t line = 0;
  /// The end of the path.
  std::array<char, 100> file{};
};

/// "train.cpp:91".
std::string place_of(const CallRecord& call);

/// "all_reduce(1024 x float32, sum) at train.cpp:91".
std::string describe(const CallRecord& call);

/// memcpy that allows null with no bytes, and a buffer that is already in place.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 0 && to != from) std::memcpy(to, from, bytes);
}

}  // namespace ddp::detail
