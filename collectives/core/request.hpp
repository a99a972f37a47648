#pragma once

// One call of the public API, as the back ends see it.

#include <array>
#include <cstring>
#include <memory>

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
  all_gather_varying,
  gather_varying,
  all_to_all_varying,
  watch,
  // The first steps of longer calls have kinds of their own, so that they match nothing else. init and
  // make_nccl_comm are barriers, and the others are all-gathers.
  init,
  split,
  all_gather_bytes,
  gather_bytes,
  make_nccl_comm,
};

std::string_view to_string(Kind kind);

inline constexpr int kNoRank = -1;

/// What the ranks must agree on.
struct Signature {
  Kind kind = Kind::barrier;
  DataType type = DataType::uint8;
  Op op = Op::sum;
  Memory memory = Memory::host;
  /// The root, or the other end of a message. For all_gather_varying, a hash of the counts.
  std::int32_t peer = kNoRank;
  /// The elements of the buffer, or of one piece where pieces are equal. It is 0 where no rank knows them all.
  std::uint64_t count = 0;

  bool operator==(const Signature&) const = default;
  bool is_message() const { return kind == Kind::send || kind == Kind::recv; }
};

/// Whether the two ends of a message agree.
inline bool same_message(const Signature& sent, const Signature& wanted) {
  return sent.type == wanted.type && sent.count == wanted.count && sent.memory == wanted.memory;
}

/// A line of the program.
struct Place {
  Place() = default;
  Place(const char* its_file, std::uint32_t its_line) : file(its_file), line(its_line) {}
  /// Gives the ForeignCaller's line instead, if this thread has one.
  Place(const std::source_location& where);

  const char* file = "";
  std::uint32_t line = 0;
};

/// While it lives, this thread's calls are made for that line. C has no way to make a std::source_location.
class ForeignCaller {
 public:
  explicit ForeignCaller(Place place);
  ForeignCaller(ForeignCaller&&) = delete;
  ~ForeignCaller();
};

struct Piece {
  std::size_t offset = 0;
  std::size_t bytes = 0;
  /// Whether the two ranks deal with each other in this direction, even if with no bytes.
  bool is_used = false;
};

/// By rank: the part of the input that goes to it, and the part of the output that comes from it.
struct Pieces {
  std::vector<Piece> to;
  std::vector<Piece> from;
};

struct Request {
  Signature signature;
  /// Null on a rank that gives, or takes, nothing. In-place operations have both the same.
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  Stream stream = nullptr;
  Place where;
  /// Counts the group's collectives on this kind of memory, from 1. It is 0 for messages.
  std::uint64_t sequence = 0;
  Duration timeout{};
  /// Asks a host back end to compare the ranks' signatures and move no data.
  bool compare_only = false;
  /// Only for the calls whose pieces vary.
  std::shared_ptr<const Pieces> varying;

  std::size_t bytes() const { return compare_only ? 0 : signature.count * size_of(signature.type); }
};

/// For a gather, an all-gather, a scatter or an all-to-all, with pieces that are equal or that vary.
Pieces pieces_of(const Request& request, int rank, int size);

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
