#include <poll.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <thread>

#include "base/net/resolve.hpp"
#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "ddp/store.hpp"
#include "rendezvous/store/wire_format.hpp"

namespace ddp {

using store::encode;
using store::Opcode;

namespace {

constexpr Duration kDialTimeout = 3s;  // For one address, so that a dead one does not hide the next.
constexpr Duration kLongestRetryDelay = 200ms;
constexpr std::chrono::milliseconds kLongestTimeout = 24h * 365 * 100;  // Keeps deadlines from overflowing.

void require_at_most(std::size_t size, std::size_t limit, std::string_view what) {
  if (size > limit)
    throw std::invalid_argument(fmt::format("store: {} of {} is over the limit of {}", what, size, limit));
}

/// PyTorch's client puts a slash before every key.
std::string encode_key(std::string_view key) {
  require_at_most(key.size(), store::kMaxKeySize - 1, "a key size");
  return store::encode_string(fmt::format("/{}", key));
}

std::string encode_value(std::string_view value) {
  require_at_most(value.size(), store::kMaxValueSize, "a value size");
  return store::encode_string(value);
}

std::string encode_count(std::size_t count) {
  require_at_most(count, store::kMaxKeysPerRequest, "a key count");
  return encode<std::uint64_t>(count);
}

std::string encode_keys(const std::vector<std::string>& keys) {
  auto bytes = encode_count(keys.size());
  for (const auto& key : keys) bytes += encode_key(key);
  return bytes;
}

std::string name_keys(const std::vector<std::string>& keys) {
  return keys.empty() ? "no key" : list_some({fmt::format("'{}'", keys.front())}, 1, keys.size());
}

}  // namespace

/// The socket, and the deadline of the call in progress.
class Store::Channel {
 public:
  Channel(const std::string& host, std::uint16_t port, const StoreOptions& options)
      : name_(net::host_and_port(host, port)), timeout_(options.timeout), cancel_timeout_(options.cancel_timeout) {
    begin();
    std::string problem;
    for (Duration delay = 2ms; !try_connect(host, port, problem); delay = std::min(delay * 2, kLongestRetryDelay)) {
      if (Clock::now() + delay >= deadline_) {
        throw StoreTimeout(
            fmt::format("could not reach the store at {} within {}: {}", name_, format_duration(allowed_), problem));
      }
      std::this_thread::sleep_for(delay);
    }
    // No PING follows, because servers before PyTorch 2.5 close on it.
    send(Opcode::validate, encode(store::kMagic));
  }

  /// Starts a call's deadline.
  Channel& begin(Timeout timeout = {}) {
    allowed_ = std::min(timeout.value_or(timeout_), kLongestTimeout);
    deadline_ = Clock::now() + allowed_;
    return *this;
  }

  Channel& send(Opcode opcode, const std::string& fields = {}) {
    if (!socket_) throw StoreError(fmt::format("the connection to the store at {} broke in an earlier call", name_));
    const auto request = encode(opcode) + fields;
    for (std::string_view rest = request; !rest.empty();) {
      const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent >= 0) {
        rest.remove_prefix(static_cast<std::size_t>(sent));
      } else {
        await_or_fail(POLLOUT);
      }
    }
    return *this;
  }

  template <class Number>
  Number receive() {
    return store::decode<Number>(receive_bytes(sizeof(Number)));
  }

  std::string receive_string() { return receive_bytes(receive<std::uint64_t>()); }

  /// Waits for the end of a WAIT or BARRIER. On time-out it cancels, which keeps the stream in step.
  void await_release(const std::string& what) {
    const bool released = net::wait_until_ready(socket_.get(), POLLIN, deadline_);
    const auto waited = allowed_;
    // Whatever follows needs a round trip, even when the wait has used up all its time.
    deadline_ = std::max(deadline_, Clock::now() + std::min({cancel_timeout_, timeout_, kLongestTimeout}));
    if (!released && send(Opcode::cancel_wait).receive<char>() != store::kWaitOver) {
      throw StoreTimeout(
          fmt::format("timed out after {} waiting for {} in the store at {}", format_duration(waited), what, name_));
    }
    receive<char>();  // The release or, if that crossed the cancellation, the answer to that.
  }

  TimePoint deadline() const { return deadline_; }
  const std::string& local_address() const { return local_address_; }

 private:
  bool try_connect(const std::string& host, std::uint16_t port, std::string& problem) {
    const auto resolution = net::resolve(host, deadline_);
    problem = resolution.error;
    for (const auto& address : resolution.addresses) {
      try {
        auto socket = net::begin_connect(address.with_port(port));
        const bool answered =
            net::wait_until_ready(socket.get(), POLLOUT, std::min(deadline_, Clock::now() + kDialTimeout));
        const int error = answered ? net::connect_error(socket.get()) : ETIMEDOUT;
        if (error == 0) {
          local_address_ = net::local_address(socket.get()).host();
          socket_ = std::move(socket);
          return true;
        }
        problem = error_text(error);
      } catch (const std::system_error& error) {
        problem = error.code().message();
      }
    }
    return false;
  }

  /// Grows with what arrives, since `size` is only the server's word.
  std::string receive_bytes(std::size_t size) {
    std::string bytes;
    std::array<char, 16384> buffer;
    while (bytes.size() < size) {
      const ssize_t received = ::recv(socket_.get(), buffer.data(), std::min(buffer.size(), size - bytes.size()), 0);
      if (received > 0) {
        bytes.append(buffer.data(), static_cast<std::size_t>(received));
      } else if (received == 0) {
        fail<StoreError>("closed the connection");
      } else {
        await_or_fail(POLLIN);
      }
    }
    return bytes;
  }

  /// Handles a send or recv that has just failed.
  void await_or_fail(short events) {
    if (errno != EAGAIN && errno != EINTR) fail<StoreError>(fmt::format("is gone: {}", error_text(errno)));
    if (!net::wait_until_ready(socket_.get(), events, deadline_)) {
      fail<StoreTimeout>(fmt::format("did not answer within {}", format_duration(allowed_)));
    }
  }

  template <class Error>
  [[noreturn]] void fail(const std::string& what) {
    socket_.reset();
    throw Error(fmt::format("the store at {} {}", name_, what));
  }

  std::string name_;
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds cancel_timeout_;
  Duration allowed_{};
  TimePoint deadline_;
  UniqueFd socket_;
  std::string local_address_;
};

Store::Store(const std::string& host, std::uint16_t port, const StoreOptions& options)
    : channel_(std::make_unique<Channel>(host, port, options)) {
  if (options.count_as_worker) {
    channel_->send(Opcode::add, store::encode_string("init/") + encode<std::int64_t>(1)).receive<std::int64_t>();
  } else {
    channel_->send(Opcode::num_keys).receive<std::int64_t>();  // Proves that a store is there.
  }
}

Store::Store(Store&&) noexcept = default;
Store& Store::operator=(Store&&) noexcept = default;
Store::~Store() = default;

void Store::set(std::string_view key, std::string_view value) {
  channel_->begin().send(Opcode::set, encode_key(key) + encode_value(value));
}

void Store::append(std::string_view key, std::string_view value) {
  channel_->begin().send(Opcode::append, encode_key(key) + encode_value(value));
}

void Store::multi_set(const std::vector<std::pair<std::string, std::string>>& entries) {
  auto fields = encode_count(entries.size());
  for (const auto& [key, value] : entries) fields += encode_key(key) + encode_value(value);
  channel_->begin().send(Opcode::multi_set, fields);
}

std::string Store::get(std::string_view key, Timeout timeout) {
  wait({std::string(key)}, timeout);
  return channel_->send(Opcode::get, encode_key(key)).receive_string();
}

std::vector<std::string> Store::multi_get(const std::vector<std::string>& keys, Timeout timeout) {
  wait(keys, timeout);
  channel_->send(Opcode::multi_get, encode_keys(keys));
  std::vector<std::string> values(keys.size());
  for (auto& value : values) value = channel_->receive_string();
  return values;
}

void Store::wait(const std::vector<std::string>& keys, Timeout timeout) {
  channel_->begin(timeout).send(Opcode::wait, encode_keys(keys)).await_release(name_keys(keys));
}

bool Store::check(const std::vector<std::string>& keys) {
  return channel_->begin().send(Opcode::check, encode_keys(keys)).receive<char>() == store::kKeysPresent;
}

std::int64_t Store::add(std::string_view key, std::int64_t delta) {
  return channel_->begin().send(Opcode::add, encode_key(key) + encode(delta)).receive<std::int64_t>();
}

std::string Store::compare_set(std::string_view key, std::string_view expected, std::string_view desired) {
  const auto fields = encode_key(key) + encode_value(expected) + encode_value(desired);
  return channel_->begin().send(Opcode::compare_set, fields).receive_string();
}

bool Store::delete_key(std::string_view key) {
  return channel_->begin().send(Opcode::delete_key, encode_key(key)).receive<std::int64_t>() == 1;
}

std::int64_t Store::num_keys() { return channel_->begin().send(Opcode::num_keys).receive<std::int64_t>(); }

std::vector<std::string> Store::list_keys() {
  std::vector<std::string> keys;
  for (auto left = channel_->begin().send(Opcode::list_keys).receive<std::int64_t>(); left > 0; --left) {
    if (const auto key = channel_->receive_string(); key.starts_with('/')) keys.push_back(key.substr(1));
  }
  return keys;
}

void Store::queue_push(std::string_view key, std::string_view value) {
  channel_->begin().send(Opcode::queue_push, encode_key(key) + encode_value(value));
}

std::string Store::queue_pop(std::string_view key, Timeout timeout) {
  const auto deadline = channel_->begin(timeout).deadline();
  while (true) {  // Another client may take the item between the wait and the pop.
    wait({std::string(key)},
         std::chrono::ceil<std::chrono::milliseconds>(std::max<Duration>(deadline - Clock::now(), 0s)));
    if (channel_->send(Opcode::queue_pop, encode_key(key)).receive<std::int64_t>() > 0) {
      return channel_->receive_string();
    }
    if (Clock::now() >= deadline)
      throw StoreTimeout(fmt::format("timed out waiting for an item in the queue '{}'", key));
  }
}

std::int64_t Store::queue_length(std::string_view key) {
  return channel_->begin().send(Opcode::queue_length, encode_key(key)).receive<std::int64_t>();
}

void Store::barrier(std::string_view key, std::int64_t size, Timeout timeout) {
  channel_->begin(timeout)
      .send(Opcode::barrier, encode_key(key) + encode(size))
      .await_release(fmt::format("{} clients at the barrier '{}'", size, key));
}

std::string Store::local_address() const { return channel_->local_address(); }

}  // namespace ddp
