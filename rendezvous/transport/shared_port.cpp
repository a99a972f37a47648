#include "rendezvous/transport/shared_port.hpp"

#include <array>
#include <climits>
#include <system_error>

#include "base/net/abstract_name.hpp"
#include "base/net/socket.hpp"
#include "rendezvous/protocol/codec.hpp"
#include "rendezvous/transport/server_handshake.hpp"

namespace ddp::transport {
namespace {

using namespace protocol;
using net::AbstractName;

constexpr Duration kTakeOverRetry = 200ms;
constexpr const char* kEverywhere = "*";

std::string port_lock_name(const std::string& address, std::uint16_t port) {
  return fmt::format("ddplaunch/{}@{}", port, address);
}

/// A listener at one address also takes the first of these names that is free, so that a job which wants all addresses
/// can find it without knowing its address.
std::vector<std::string> narrow_lock_names(std::uint16_t port) {
  constexpr int kMostNarrowListeners = 16;
  std::vector<std::string> names(kMostNarrowListeners);
  for (int slot = 0; auto& name : names) {
    name = port_lock_name(fmt::format("#{}", slot), port);
    ++slot;
  }
  return names;
}

AbstractName handover_name(std::uint16_t port, const std::string& job) {
  return AbstractName(fmt::format("ddplaunch/{}/{}", port, stable_hash(job)));
}

}  // namespace

SharedPort::SharedPort(io::EventLoop& loop, const Endpoint& endpoint, std::optional<net::Address> address,
                       Handlers handlers)
    : loop_(loop),
      job_(endpoint.job),
      names_job_(!endpoint.secret),
      address_(address),
      handlers_(std::move(handlers)),
      retry_(loop),
      sniffer_(loop, {.on_agent = [this](UniqueFd socket, const Hello& hello) { route(std::move(socket), hello); },
                      .on_store_client = handlers_.callers.on_store_client}) {}

SharedPort::Claim SharedPort::claim(const std::vector<std::uint16_t>& ports) {
  for (const auto port : ports) {
    const Claim result = claim_port(port, ports.size() == 1 ? Sharing::allowed : Sharing::forbidden);
    if (result != Claim::port_busy) return result;
  }
  return Claim::port_busy;
}

SharedPort::Claim SharedPort::claim_port(std::uint16_t port, Sharing sharing) {
  auto handover_socket = handover_name(port, job_).bind(SOCK_DGRAM);
  if (!handover_socket) return Claim::job_hosted_already;
  port_ = port;
  const PortState listener = open_port();
  if (listener == PortState::busy || (listener != PortState::opened && sharing == Sharing::forbidden)) {
    port_owner_.reset();
    return Claim::port_busy;
  }
  if (listener == PortState::contested) return Claim::undecided;
  handover_socket_.emplace(loop_, std::move(handover_socket));
  handover_socket_->when_readable([this] { read_handovers(); });
  return Claim::granted;
}

SharedPort::PortState SharedPort::open_port() {
  const auto name = port_lock_name(address_ ? address_->host() : kEverywhere, port_);
  auto lock = AbstractName(name).bind(SOCK_STREAM);
  if (!lock) return watch_port_owner(name) ? PortState::shared : PortState::contested;
  UniqueFd listening;
  try {
    listening = net::listen_at(address_, port_);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::address_in_use && !handover_socket_) throw;
    // The holder may be a job that names this machine in another way.
    for (const auto& other : address_ ? std::vector{port_lock_name(kEverywhere, port_)} : narrow_lock_names(port_)) {
      if (watch_port_owner(other)) return PortState::shared;
    }
    return PortState::busy;
  }
  ::listen(lock.get(), INT_MAX);
  port_lock_ = std::move(lock);
  for (const auto& alias : narrow_lock_names(port_)) {
    if (address_ && !alias_) alias_ = AbstractName(alias).bind(SOCK_STREAM);
  }
  if (alias_) ::listen(alias_.get(), INT_MAX);
  listener_.emplace(
      loop_, std::move(listening), [this](UniqueFd socket) { sniffer_.enter(std::move(socket)); },
      handlers_.on_trouble);
  return PortState::opened;
}

/// Nobody accepts this connection: it is reset when the lock's socket closes, which is the news we want.
bool SharedPort::watch_port_owner(const std::string& name) {
  auto watch = AbstractName(name).connect(SOCK_STREAM);
  if (!watch) return false;
  port_owner_.emplace(loop_, std::move(watch));
  port_owner_->when_readable([this] { take_over(); });
  return true;
}

void SharedPort::take_over() {
  port_owner_.reset();
  if (const PortState listener = open_port(); listener == PortState::busy || listener == PortState::contested)
    retry_.after(kTakeOverRetry, [this] { take_over(); });
}

std::vector<int> SharedPort::descriptors() const {
  return listener_ ? std::vector{handover_socket_->fd(), listener_->fd()} : std::vector{handover_socket_->fd()};
}

void SharedPort::read_handovers() {
  handover_socket_->when_readable([this] { read_handovers(); });
  std::string bytes(kLongestGreeting, '\0');
  std::vector<UniqueFd> sockets;
  const ssize_t received = net::receive_with_descriptors(handover_socket_->fd(), bytes, sockets);
  if (received <= 0 || sockets.size() != 1) return;
  bytes.resize(static_cast<std::size_t>(received));
  try {
    if (const auto hello = take_hello(bytes); hello && hello->job == job_) route(std::move(sockets[0]), *hello);
  } catch (const std::runtime_error&) {
    return;  // Any process on this machine can write here.
  }
}

void SharedPort::route(UniqueFd socket, const Hello& hello) {
  if (hello.job == job_) {
    // It may have come through a listener that is wider than this job's own would be.
    if (address_ && net::local_address(socket.get()).host() != address_->host()) return reply(socket, OtherJob{});
    handlers_.callers.on_agent(std::move(socket), hello);
  } else if (const auto handover_socket = handover_name(port_, hello.job).connect(SOCK_DGRAM)) {
    net::send_with_descriptors(handover_socket.get(), encode_frame(hello), std::array{socket.get()});
  } else {
    reply(socket, OtherJob{names_job_ ? job_ : ""});
  }
}

}  // namespace ddp::transport
