#pragma once

#include <optional>
#include <vector>

#include "rendezvous/store/wire_format.hpp"

namespace ddp::store {

struct Request {
  Opcode opcode{};
  std::vector<std::string> strings;  ///< Keys and values, in wire order.
  std::int64_t number = 0;           ///< ADD's delta, BARRIER's size or PING's nonce.
};

/// Turns one connection's bytes into requests, however they are split. It holds at most twice the bytes
/// that have arrived: a length is checked against the limits but never reserved.
///
/// A connection that does not open with VALIDATE is taken to be PyTorch 2.1 or older, and its opcodes
/// are translated. VALIDATE yields no request, and MULTI_SET yields a SET for each pair as it arrives.
class RequestParser {
 public:
  /// Takes bytes off the front of `input` until a request is whole or none are left. Throws ProtocolError.
  std::optional<Request> next(std::string_view& input);

  /// The memory that the unfinished request takes.
  std::size_t held() const { return strings_cost_ + (string_size_ ? partial_.capacity() : 0); }
  /// Whether that request has stopped at a value, and so is a write.
  bool awaits_value() const { return fields_.starts_with('v'); }

 private:
  enum class Dialect { unknown, current, old, pytorch_2_1 };

  bool read_opcode(std::string_view& input);
  bool read_greeting(std::string_view& input);
  Opcode translate_old(std::uint8_t code);
  bool read_fields(std::string_view& input);
  bool read_string(std::string_view& input, std::size_t limit, std::string_view what);
  std::optional<std::uint64_t> read_integer(std::string_view& input, std::size_t size);
  bool fill(std::string_view& input, std::size_t size);

  Dialect dialect_ = Dialect::unknown;
  std::optional<Request> request_;
  std::string_view fields_;  // Those of request_ that are still to come.
  std::string partial_;      // The received part of the integer or string being read.
  std::optional<std::size_t> string_size_;
  std::size_t strings_cost_ = 0;  // Of those in request_.
  std::size_t keys_left_ = 0;
  std::size_t pairs_left_ = 0;
  bool maybe_append_ = false;
};

}  // namespace ddp::store
