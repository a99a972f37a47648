// The store's memory limit. Clients and service share one thread and Unix sockets, so that nothing races.

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <catch2/catch.hpp>

#include "base/text.hpp"
#include "rendezvous/store/service.hpp"

using namespace ddp;
using namespace ddp::store;
using Catch::Contains;

namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kLimit = 1024 * kKiB;

std::string field(const std::string& text) { return encode_string(text); }
std::string field(std::int64_t number) { return encode(number); }
std::string request(Opcode opcode, const auto&... fields) { return (encode(opcode) + ... + field(fields)); }
std::string kib(std::size_t count, char letter = 'v') { return std::string(count * kKiB, letter); }

/// A request with a list of keys: each `size` letters, and a number.
std::string with_keys(Opcode opcode, int count, std::size_t size) {
  auto bytes = request(opcode, count);
  for (int number = 0; number < count; ++number) bytes += field(fmt::format("{}{}", std::string(size, 'k'), number));
  return bytes;
}

struct SmallStore {
  io::EventLoop loop;
  std::vector<std::string> troubles;
  Service service{loop, [this](const std::string& text) { troubles.push_back(text); }, kLimit};
  UniqueFd good = connect();

  UniqueFd connect() {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
    const int buffer = 4096;  // So that unread replies stay in the store, and not in the kernel.
    REQUIRE(::setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer) == 0);
    service.adopt(UniqueFd(ends[0]));
    UniqueFd client(ends[1]);
    send(client, encode(Opcode::validate) + encode(kMagic));
    return client;
  }

  void run_until(const std::function<bool()>& done) {
    for (const auto deadline = Clock::now() + std::chrono::minutes(3); !done();) {
      if (Clock::now() > deadline) FAIL("gave up waiting");
      loop.poster()([this] { loop.stop(); });
      loop.run();
    }
  }

  /// Until all is sent or the store has closed.
  void send(const UniqueFd& client, std::string_view bytes) {
    run_until([&] {
      const auto sent = ::send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent > 0) bytes.remove_prefix(static_cast<std::size_t>(sent));
      return bytes.empty() || (sent < 0 && errno != EAGAIN);
    });
  }

  /// Sends, and returns all that the store says up to its answer to a PING. Nothing if it closes instead.
  std::optional<std::string> exchange(const UniqueFd& client, const std::string& bytes = "") {
    const std::string marker = "\xf1\xe2\xd3\xc4";
    send(client, bytes + encode(Opcode::ping) + marker);
    std::string received;
    run_until([&] {
      std::array<char, 16 * kKiB> buffer;
      const auto size = ::recv(client.get(), buffer.data(), buffer.size(), 0);
      if (size > 0) received.append(buffer.data(), static_cast<std::size_t>(size));
      return received.ends_with(marker) || size == 0 || (size < 0 && errno != EAGAIN);
    });
    if (!received.ends_with(marker)) return std::nullopt;
    return received.substr(0, received.size() - marker.size());
  }

  bool is_served(const std::string& bytes) { return exchange(connect(), bytes).has_value(); }
  bool has(const std::string& key, const std::string& value) {
    return exchange(good, request(Opcode::get, key)) == field(value);
  }

  /// Returns once the store has begun to answer.
  UniqueFd ask_without_reading(const std::string& bytes) {
    auto client = connect();
    send(client, bytes);
    pollfd reply{client.get(), POLLIN, 0};
    run_until([&] { return ::poll(&reply, 1, 0) == 1; });
    return client;
  }

  /// With small writes, until not even the smallest fits.
  void fill_to_the_brim() {
    int number = 0;
    for (const std::size_t size : {8 * kKiB, std::size_t{0}}) {
      do {
        ++number;
        REQUIRE(number <= 1000);
      } while (is_served(request(Opcode::set, std::to_string(number), std::string(size, 'v'))));
    }
  }
};

}  // namespace

TEST_CASE_METHOD(SmallStore, "whoever fills the store is cut off, the others go on, and deleting makes room") {
  const auto hog = connect();
  int stored = 0;
  while (exchange(hog, request(Opcode::set, fmt::format("key{}", stored), kib(32)))) REQUIRE(++stored < 32);
  CHECK(stored == 29);
  REQUIRE(troubles.size() == 1);
  CHECK_THAT(troubles[0], Contains("limit of 1 MiB") && Contains("raise --max-store-memory"));

  for (int number = 0; number < stored; ++number) CHECK(has(fmt::format("key{}", number), kib(32)));
  CHECK(exchange(good, request(Opcode::num_keys)) == field(stored));
  CHECK(exchange(good, request(Opcode::set, "small", kib(16)) + request(Opcode::set, "too", kib(16))));
  CHECK(exchange(good, request(Opcode::barrier, "alone", 1)) == encode(kWaitOver));
  CHECK_FALSE(is_served(request(Opcode::set, "more", kib(32))));
  CHECK(exchange(good, request(Opcode::delete_key, "key0") + request(Opcode::delete_key, "key1")));
  CHECK(is_served(request(Opcode::set, "more", kib(32))));
}

TEST_CASE_METHOD(SmallStore, "a store that is full to the brim refuses all growth and nothing else") {
  REQUIRE(is_served(request(Opcode::set, "kept", kib(300)) + request(Opcode::add, "count", 1) +
                    request(Opcode::queue_push, "queue", "item")));
  fill_to_the_brim();
  const auto used = service.memory_used();
  const auto changed = service.last_change();
  CHECK(used <= kLimit);
  for (const auto& growth : {request(Opcode::append, "kept", kib(1)), request(Opcode::add, "fresh", 1),
                             request(Opcode::compare_set, "count", "1", kib(1)),
                             request(Opcode::queue_push, "queue", kib(1)), request(Opcode::wait, 1, "fresh"),
                             request(Opcode::barrier, "count", 5), request(Opcode::multi_set, 1, "fresh", "")}) {
    CHECK_FALSE(is_served(growth));
  }
  CHECK(service.memory_used() == used);
  CHECK(service.last_change() == changed);

  CHECK(has("kept", kib(300)));
  CHECK(exchange(good, request(Opcode::list_keys)));
  CHECK(exchange(good, request(Opcode::add, "count", 1)) == field(2));
  CHECK(exchange(good, request(Opcode::queue_pop, "queue")) == field(1) + field("item"));
  CHECK(exchange(good, request(Opcode::delete_key, "kept")) == field(1));
  CHECK(is_served(request(Opcode::set, "fresh", kib(200))));
  CHECK(service.last_change() == service.activity().last_change);
}

TEST_CASE_METHOD(SmallStore, "a value counts once, for as long as a slow reader pins it") {
  const auto set = request(Opcode::set, "key", kib(500));
  REQUIRE(is_served(set));
  const auto first = ask_without_reading(request(Opcode::get, "key"));
  auto second = ask_without_reading(request(Opcode::get, "key"));
  CHECK(service.memory_used() < 501 * kKiB);
  CHECK_FALSE(is_served(request(Opcode::append, "key", "needs a copy")));

  REQUIRE(is_served(GENERATE(request(Opcode::set, "key", ""), request(Opcode::delete_key, "key"))));
  CHECK_FALSE(is_served(set));
  CHECK((exchange(first) == field(kib(500))));
  CHECK_FALSE(is_served(set));
  second.reset();
  run_until([&] { return service.memory_used() < kKiB; });
  CHECK(is_served(set));
}

TEST_CASE_METHOD(SmallStore, "half a request counts until it is whole or its client leaves") {
  const auto whole = request(Opcode::set, "key", kib(600));
  auto slow = connect();
  send(slow, whole.substr(0, whole.size() - 1));
  run_until([&] { return service.memory_used() >= 600 * kKiB; });
  CHECK_FALSE(is_served(request(Opcode::set, "other", kib(400))));
  CHECK_FALSE(is_served(with_keys(Opcode::check, 100, 8000)));
  SECTION("whole") {
    CHECK(exchange(slow, "v"));
    CHECK(service.memory_used() < 601 * kKiB);
  }
  SECTION("left") {
    slow.reset();
    run_until([&] { return service.memory_used() == 0; });
  }
}

TEST_CASE_METHOD(SmallStore, "waits and queues count until they are over") {
  auto waiter = connect();
  REQUIRE(exchange(waiter, with_keys(Opcode::wait, 40, 8000)));
  CHECK_FALSE(is_served(with_keys(Opcode::wait, 40, 8000)));
  CHECK(exchange(waiter, request(Opcode::cancel_wait)));
  CHECK(service.memory_used() == 0);

  const auto push = request(Opcode::queue_push, "queue", kib(400));
  CHECK(is_served(push + push));
  CHECK_FALSE(is_served(push));
  CHECK(exchange(good, request(Opcode::queue_pop, "queue") + request(Opcode::queue_pop, "queue")));
  CHECK(service.memory_used() == 0);
}

TEST_CASE_METHOD(SmallStore, "copied replies count until they are read") {
  for (int number = 0; number < 40; ++number)
    REQUIRE(is_served(request(Opcode::set, fmt::format("{}{}", kib(7), number), "")));
  const auto stored = service.memory_used();
  const auto first = ask_without_reading(request(Opcode::list_keys));
  const auto second = ask_without_reading(request(Opcode::list_keys));
  CHECK_FALSE(is_served(request(Opcode::list_keys)));
  // Short values are copied too.
  REQUIRE(is_served(request(Opcode::set, "short", std::string(128, 'v'))));
  auto many = request(Opcode::multi_get, 1500);
  for (int number = 0; number < 1500; ++number) many += field("short");
  CHECK_FALSE(is_served(many));

  CHECK(exchange(first));
  CHECK(exchange(second));
  CHECK(is_served(many + request(Opcode::delete_key, "short")));
  CHECK(service.memory_used() == stored);
}

TEST_CASE_METHOD(SmallStore, "a full store is explained even after many bad requests") {
  for (int time = 0; time < 5; ++time) CHECK_FALSE(is_served("\x7f"));
  CHECK_FALSE(is_served(request(Opcode::set, "key", kib(1024))));
  CHECK_THAT(troubles.back(), Contains("--max-store-memory"));
}
