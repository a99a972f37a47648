#pragma once

// The file, with little-endian numbers and a 64-bit length before each string:
//   "ddp-ckpt", u32 version, u64 number of arrays, { name, u8 DataType, bytes } for each, u32 CRC-32 of all before it

#include <string>
#include <string_view>
#include <vector>

#include "ddp/buffer.hpp"

namespace ddp::detail {

struct StoredArray {
  std::string_view name;
  DataType type;
  std::string_view bytes;
};

std::string encode_checkpoint(const std::vector<StoredArray>& arrays);

/// The result points into `bytes`. Throws CheckpointError, which calls the file `origin`.
std::vector<StoredArray> decode_checkpoint(std::string_view bytes, const std::string& origin);

}  // namespace ddp::detail
