#pragma once

// The encoding of what ranks tell each other and of checkpoints: little-endian numbers, and strings with a length.

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "rendezvous/store/wire_format.hpp"

namespace ddp::detail {

class Writer {
 public:
  template <class Value>
    requires std::is_trivially_copyable_v<Value>
  Writer& value(const Value& value) {
    bytes_ += store::encode(value);
    return *this;
  }

  Writer& text(std::string_view text) {
    value<std::uint64_t>(text.size()).bytes_ += text;
    return *this;
  }

  std::string& bytes() { return bytes_; }

 private:
  std::string bytes_;
};

/// Throws std::out_of_range when the bytes end too soon.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <class Value>
  Value value() {
    Value result;
    take(sizeof(Value)).copy(reinterpret_cast<char*>(&result), sizeof(Value));
    return result;
  }

  std::string text() { return std::string(view()); }
  /// The same without a copy.
  std::string_view view() { return take(value<std::uint64_t>()); }
  bool at_end() const { return rest_.empty(); }

 private:
  std::string_view take(std::size_t size) {
    if (size > rest_.size()) throw std::out_of_range("a record ends too soon");
    const auto taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace ddp::detail
