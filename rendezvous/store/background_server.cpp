#include <cstdio>
#include <system_error>

#include "base/io/listener.hpp"
#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "base/thread.hpp"
#include "ddp/store.hpp"
#include "rendezvous/store/service.hpp"

namespace ddp {
namespace {

void complain(const std::string& text) { std::fprintf(stderr, "ddp: %s\n", text.c_str()); }

UniqueFd listen_or_throw(const std::string& host, std::uint16_t port) {
  try {
    if (host.empty()) return net::listen_everywhere(port);
    if (const auto address = net::Address::parse(host, port)) return net::listen_on(*address);
    throw StoreError(fmt::format("cannot serve a store on '{}': give a numeric address", host));
  } catch (const std::system_error& error) {
    throw StoreError(fmt::format("cannot serve a store on port {}: {}", port, error.code().message()));
  }
}

}  // namespace

struct StoreServer::Impl {
  explicit Impl(UniqueFd socket)
      : listener(loop, std::move(socket), [this](UniqueFd client) { service.adopt(std::move(client)); }, complain) {}

  io::EventLoop loop;
  store::Service service{loop, complain};
  io::Listener listener;
  std::uint16_t port = listener.port();
  Thread thread{[this] { loop.run(); }};
};

StoreServer::StoreServer(const std::string& address, std::uint16_t port) try
    : impl_(std::make_unique<Impl>(listen_or_throw(address, port))) {
} catch (const ThreadError& error) {
  throw StoreError(fmt::format("cannot serve a store: {}", error.what()));
}

StoreServer::~StoreServer() {
  impl_->loop.stop();
  impl_->thread.join();
}

std::uint16_t StoreServer::port() const { return impl_->port; }

}  // namespace ddp
