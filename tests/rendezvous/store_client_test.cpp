// The C++ client. With DDP_TEST_STORE_PORT set, the [any-server] cases run against that server instead of ours.

#include <catch2/catch.hpp>
#include <cstdlib>
#include <future>

#include "base/net/socket.hpp"
#include "ddp/store.hpp"

using namespace std::chrono_literals;
using Catch::Contains;
using ddp::Store;
using Strings = std::vector<std::string>;

namespace {

struct AnyServer {
  ddp::StoreServer own;

  Store connect() const {
    const char* other = std::getenv("DDP_TEST_STORE_PORT");
    return {"127.0.0.1", other ? static_cast<std::uint16_t>(std::stoi(other)) : own.port(), {.timeout = 60s}};
  }
};

}  // namespace

TEST_CASE_METHOD(AnyServer, "values are written, read and deleted", "[any-server]") {
  auto store = connect();
  const std::string binary("a\0\xff", 3);
  const auto before = store.num_keys();
  store.set("value", binary);
  store.append("value", "!");
  store.multi_set({{"left", "1"}, {"right", ""}});
  CHECK(store.get("value") == binary + "!");
  CHECK(store.multi_get({"left", "right"}) == Strings{"1", ""});
  CHECK(store.num_keys() == before + 3);
  CHECK_THAT(store.list_keys(), Catch::VectorContains(std::string("left")));
  CHECK(store.add("left", -3) == -2);
  CHECK(store.compare_set("left", "0", "x") == "-2");
  CHECK(store.compare_set("left", "-2", "x") == "x");
  CHECK(store.delete_key("left"));
  CHECK_FALSE(store.delete_key("left"));
  CHECK_FALSE(store.check({"left", "right"}));
  CHECK(store.check({"right"}));
}

TEST_CASE_METHOD(AnyServer, "the largest value passes and a larger one costs nothing", "[any-server]") {
  auto store = connect();
  std::string value(std::size_t{8} << 20, 'v');
  store.set("large", value);
  CHECK_THROWS_AS(store.set("large", value + "v"), std::invalid_argument);
  CHECK_THROWS_AS(store.set(std::string(8192, 'k'), ""), std::invalid_argument);
  CHECK((store.get("large") == value));
}

TEST_CASE_METHOD(AnyServer, "a wait that times out names its key and leaves the client usable", "[any-server]") {
  auto store = connect();
  CHECK_THROWS_MATCHES(
      store.get("never", 10ms), ddp::StoreTimeout,
      Catch::Predicate<ddp::StoreTimeout>([](const auto& error) { return Contains("'never'").match(error.what()); }));
  CHECK_THROWS_AS(store.queue_pop("empty", 0ms), ddp::StoreTimeout);
  CHECK_THROWS_AS(store.barrier("lonely", 2, 1ms), ddp::StoreTimeout);
  store.set("never", "now");
  CHECK(store.get("never", 0ms) == "now");
}

TEST_CASE_METHOD(AnyServer, "clients meet through keys, queues and barriers", "[any-server]") {
  auto other = std::async(std::launch::async, [this] {
    auto store = connect();
    const auto item = store.queue_pop("jobs");
    store.set("answer", item + store.get("question"));
    store.barrier("done", 2);
  });
  auto store = connect();
  // First, because on PyTorch's server the second item would end the other's wait for this key.
  store.set("question", "?");
  store.queue_push("jobs", "first");
  store.queue_push("jobs", "second");
  CHECK(store.get("answer") == "first?");
  CHECK(store.queue_length("jobs") == 1);
  store.barrier("done", 2);
  other.get();
}

TEST_CASE("connecting has a deadline") {
  auto silent = ddp::net::listen_on(*ddp::net::Address::parse("127.0.0.1"));
  const auto port = ddp::net::local_address(silent.get()).port();
  CHECK_THROWS_WITH(Store("127.0.0.1", port, {.timeout = 50ms}), Contains("did not answer within 50 ms"));
  silent.reset();
  CHECK_THROWS_WITH(Store("127.0.0.1", port, {.timeout = 50ms}), Contains("Connection refused"));
}

TEST_CASE("a server that goes away ends a wait at once") {
  std::optional<ddp::StoreServer> server(std::in_place);
  Store store("127.0.0.1", server->port());
  server.reset();
  CHECK_THROWS_WITH(store.get("key"), Contains("closed the connection") || Contains("is gone"));
  CHECK_THROWS_WITH(store.set("key", ""), Contains("earlier call"));
}

TEST_CASE("a server says why it cannot listen") {
  const ddp::StoreServer first;
  CHECK_THROWS_WITH(ddp::StoreServer("127.0.0.1", first.port()), Contains("Address already in use"));
  CHECK_THROWS_WITH(ddp::StoreServer("not-numeric"), Contains("numeric address"));
}
