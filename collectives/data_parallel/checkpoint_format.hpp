#pragma once

// The file, with little-endian numbers and a 64-bit length before each string:
//   "ddp-ckpt", u32 version, u64 number of arrays, { name, u8 DataType, bytes } for each, u32 CRC-32 of all before it
// Version 2 has a u32 number of ranks after the number of arrays, and a u32 rank after each DataType. It is written
// only if some array is one rank's own, so that the first release can read all other files.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ddp/buffer.hpp"

namespace ddp::detail {

inline constexpr std::uint32_t kEveryRank = UINT32_MAX;

/// What is read, written or sent at a time.
inline constexpr std::size_t kCheckpointChunk = std::size_t{4} << 20;

struct StoredArray {
  std::string name;
  DataType type = DataType::uint8;
  std::uint32_t rank = kEveryRank;
  std::uint64_t bytes = 0;
  /// Of its bytes in the file. Only for reading.
  std::uint64_t offset = 0;
};

struct CheckpointIndex {
  /// Of the group that saved it, or 0 in version 1.
  std::uint32_t ranks = 0;
  std::vector<StoredArray> arrays;
};

using ByteSink = std::function<void(std::string_view)>;

/// `write_bytes` gives an array's bytes to the sink, in any number of pieces.
void write_checkpoint(const CheckpointIndex& index, const ByteSink& file,
                      const std::function<void(const StoredArray&, const ByteSink&)>& write_bytes);

/// Fills the span from that offset of a file.
using ByteSource = std::function<void(std::uint64_t offset, std::span<char>)>;

/// Checks the whole file. Throws CheckpointError, which calls the file `origin`.
CheckpointIndex read_checkpoint(const ByteSource& file, std::uint64_t size, const std::string& origin);

}  // namespace ddp::detail
