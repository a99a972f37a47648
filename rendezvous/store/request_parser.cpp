#include "rendezvous/store/request_parser.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "rendezvous/store/memory_budget.hpp"

namespace ddp::store {
namespace {

/// Each opcode's fields: k key, v value, i 64-bit integer, n 32-bit nonce, K list of keys, P number of pairs.
constexpr std::array<std::string_view, 19> kFields = {
    "",     // validate
    "kv",   // set
    "kvv",  // compare_set
    "k",    // get
    "ki",   // add
    "K",    // check
    "K",    // wait
    "",     // num_keys
    "k",    // delete_key
    "kv",   // append
    "K",    // multi_get
    "P",    // multi_set
    "",     // cancel_wait
    "n",    // ping
    "kv",   // queue_push
    "k",    // queue_pop
    "k",    // queue_length
    "",     // list_keys
    "ki",   // barrier
};

std::size_t within(std::uint64_t size, std::size_t limit, std::string_view what) {
  if (size > limit) throw ProtocolError(fmt::format("{} of {} is over the limit of {}", what, size, limit));
  return size;
}

}  // namespace

std::optional<Request> RequestParser::next(std::string_view& input) {
  while (request_ || read_opcode(input)) {
    if (!read_fields(input)) return std::nullopt;
    auto request = std::exchange(request_, std::nullopt);
    strings_cost_ = 0;
    if (request->opcode != Opcode::multi_set) return request;
  }
  return std::nullopt;
}

bool RequestParser::read_opcode(std::string_view& input) {
  if (dialect_ == Dialect::unknown && !read_greeting(input)) return false;
  if (request_) return true;

  Opcode opcode = Opcode::set;
  if (pairs_left_ > 0) {
    --pairs_left_;
  } else {
    if (input.empty()) return false;
    const auto code = static_cast<std::uint8_t>(input.front());
    input.remove_prefix(1);
    if (dialect_ != Dialect::current) {
      opcode = translate_old(code);
    } else if (code == 0 || code >= kFields.size()) {
      throw ProtocolError(fmt::format("unexpected opcode {}", int{code}));
    } else {
      opcode = Opcode{code};
    }
  }
  request_ = Request{.opcode = opcode};
  fields_ = kFields[static_cast<std::size_t>(opcode)];
  return true;
}

bool RequestParser::read_greeting(std::string_view& input) {
  if (partial_.empty()) {
    if (input.empty()) return false;
    if (input.front() != 0) {
      dialect_ = Dialect::old;
      return true;
    }
  }
  if (!fill(input, 1 + sizeof kMagic)) return false;
  partial_.erase(0, 1);
  if (decode<std::uint32_t>(partial_) == kMagic) {
    dialect_ = Dialect::current;
    partial_.clear();
    return true;
  }
  // An old SET also starts with a zero, and these four bytes are then the low half of its key's length.
  within(decode<std::uint32_t>(partial_), kMaxKeySize, "this is not a c10d client: a key size");
  dialect_ = Dialect::old;
  request_ = Request{.opcode = Opcode::set};
  fields_ = kFields[static_cast<std::size_t>(Opcode::set)];
  return true;
}

Opcode RequestParser::translate_old(std::uint8_t code) {
  if (code > 11) throw ProtocolError(fmt::format("unexpected opcode {}", int{code}));
  // 8 is DELETE_KEY in 1.13 and APPEND in 2.1. 7 is DELETE_KEY in 2.1; 1.13's WATCH_KEY is not served.
  if (code == 8 && dialect_ == Dialect::old) {
    maybe_append_ = true;
    return Opcode::delete_key;
  }
  if (code >= 7) dialect_ = Dialect::pytorch_2_1;
  return Opcode{static_cast<std::uint8_t>(code + 1)};
}

bool RequestParser::read_fields(std::string_view& input) {
  while (keys_left_ > 0 || !fields_.empty()) {
    if (keys_left_ > 0) {
      if (!read_string(input, kMaxKeySize, "a key size")) return false;
      --keys_left_;
      continue;
    }
    const char field = fields_.front();
    if (field == 'k') {
      if (!read_string(input, kMaxKeySize, "a key size")) return false;
    } else if (field == 'v') {
      if (!read_string(input, kMaxValueSize, "a value size")) return false;
    } else {
      const auto number = read_integer(input, field == 'n' ? sizeof(std::uint32_t) : sizeof(std::uint64_t));
      if (!number) return false;
      request_->number = static_cast<std::int64_t>(*number);
      if (field == 'K') keys_left_ = within(*number, kMaxKeysPerRequest, "a key count");
      if (field == 'P') pairs_left_ = within(*number, kMaxKeysPerRequest, "a key count");
    }
    fields_.remove_prefix(1);

    // 1.13 now waits for its reply, whereas 2.1 has sent the value in the same write.
    if (maybe_append_ && !input.empty()) {
      dialect_ = Dialect::pytorch_2_1;
      request_->opcode = Opcode::append;
      fields_ = "v";
    }
    maybe_append_ = false;
  }
  return true;
}

bool RequestParser::read_string(std::string_view& input, std::size_t limit, std::string_view what) {
  if (!string_size_) {
    const auto size = read_integer(input, sizeof(std::uint64_t));
    if (!size) return false;
    string_size_ = within(*size, limit, what);
  }
  if (!fill(input, *string_size_)) return false;
  strings_cost_ += cost_of(partial_);
  request_->strings.push_back(std::exchange(partial_, {}));
  string_size_.reset();
  return true;
}

std::optional<std::uint64_t> RequestParser::read_integer(std::string_view& input, std::size_t size) {
  if (!fill(input, size)) return std::nullopt;
  partial_.resize(sizeof(std::uint64_t));
  return decode<std::uint64_t>(std::exchange(partial_, {}));
}

bool RequestParser::fill(std::string_view& input, std::size_t size) {
  const auto piece = input.substr(0, size - partial_.size());
  if (const auto needed = partial_.size() + piece.size(); needed > partial_.capacity()) {
    // A string's own doubling would overshoot `size`, and the store would keep the slack.
    std::string larger;
    larger.reserve(std::min(2 * needed, size));
    partial_ = std::move(larger.append(partial_));
  }
  partial_ += piece;
  input.remove_prefix(piece.size());
  return partial_.size() == size;
}

}  // namespace ddp::store
