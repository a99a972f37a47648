#pragma once

// The wire format of PyTorch's c10d TCPStore: an opcode byte, then little-endian integers and strings
// with a 64-bit length. There is no framing and no error reply; a server can only close.

#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ddp::store {

static_assert(std::endian::native == std::endian::little, "c10d sends host byte order");

enum class Opcode : std::uint8_t {
  validate,
  set,
  compare_set,
  get,
  add,
  check,
  wait,
  num_keys,
  delete_key,
  append,
  multi_get,
  multi_set,
  cancel_wait,
  ping,
  queue_push,
  queue_pop,
  queue_length,
  list_keys,
  barrier,
};

/// Under this, a worker notes what it waits for. Unlike other writes, that is no sign of progress.
inline constexpr std::string_view kWaitNotePrefix = "ddp/waits/";

inline constexpr std::uint32_t kMagic = 0x3C85F7CE;

// The limits of PyTorch's libuv server.
inline constexpr std::size_t kMaxKeySize = 8192;
inline constexpr std::size_t kMaxValueSize = std::size_t{8} * 1024 * 1024;
inline constexpr std::size_t kMaxKeysPerRequest = std::size_t{128} * 1024;

// One-byte replies.
inline constexpr char kKeysPresent = 0;
inline constexpr char kKeysMissing = 1;
inline constexpr char kWaitOver = 0;
inline constexpr char kWaitCancelled = 1;

/// A request that costs its sender the connection.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class Number>
std::string encode(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// `bytes` must hold at least sizeof(Number).
template <class Number>
Number decode(std::string_view bytes) {
  Number number{};
  std::memcpy(&number, &bytes.front(), sizeof number);
  return number;
}

inline std::string encode_string(std::string_view text) { return encode<std::uint64_t>(text.size()).append(text); }

}  // namespace ddp::store
