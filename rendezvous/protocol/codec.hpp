#pragma once

// A message travels as "DDPL", a 32-bit little-endian length, and that many bytes of JSON.

#include <stdexcept>

#include "rendezvous/protocol/messages.hpp"

namespace ddp::protocol {

/// Its first byte is no c10d opcode, so one port can serve both protocols.
inline constexpr std::string_view kFrameMagic = "DDPL";
inline constexpr std::size_t kMaxMessageSize = std::size_t{256} * 1024;

class BadMessage : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Text that is not UTF-8 arrives with replacement characters.
std::string encode_frame(const Message& message);

/// Whether `text` arrives as it was sent, as a job id must.
bool survives_encoding(const std::string& text);

/// Removes the first frame from `buffer`, if all of it is there. Throws BadMessage.
std::optional<Message> take_frame(std::string& buffer, std::size_t size_limit = kMaxMessageSize);

}  // namespace ddp::protocol
