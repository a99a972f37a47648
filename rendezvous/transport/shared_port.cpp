#include "rendezvous/transport/shared_port.hpp"

#include <array>
#include <climits>
#include <system_error>

#include "base/net/abstract_name.hpp"
#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "rendezvous/protocol/codec.hpp"
#include "rendezvous/transport/server_handshake.hpp"

namespace ddp::meeting {
namespace {

using namespace membership;
using net::AbstractName;

constexpr Duration kTakeOverRetry = std::chrono::milliseconds(200);
constexpr const char* kEverywhere = "*";

std::string door_name(const std::string& address, std::uint16_t port) {
  return concat("ddplaunch/", port, '@', address);
}

/// A listener at one address also takes the first of these names that is free, so that a job which wants all addresses
/// can find it without knowing its address.
std::vector<std::string> narrow_door_names(std::uint16_t port) {
  constexpr int kMostNarrowDoors = 16;
  std::vector<std::string> names(kMostNarrowDoors);
  for (int slot = 0; auto& name : names) {
    name = door_name(concat('#', slot), port);
    ++slot;
  }
  return names;
}

AbstractName mailbox_name(std::uint16_t port, const std::string& job) {
  return AbstractName(concat("ddplaunch/", port, '/', stable_hash(job)));
}

}  // namespace

FrontDoor::FrontDoor(io::EventLoop& loop, const Endpoint& endpoint, std::optional<net::Address> address,
                     Handlers handlers)
    : loop_(loop),
      job_(endpoint.job),
      names_job_(!endpoint.secret),
      address_(address),
      handlers_(std::move(handlers)),
      retry_(loop),
      lobby_(loop, {.on_agent = [this](UniqueFd socket, const Hello& hello) { route(std::move(socket), hello); },
                    .on_store_client = handlers_.callers.on_store_client}) {}

FrontDoor::Claim FrontDoor::claim(const std::vector<std::uint16_t>& ports) {
  for (const auto port : ports) {
    const Claim result = claim_port(port, ports.size() == 1 ? Sharing::allowed : Sharing::forbidden);
    if (result != Claim::port_busy) return result;
  }
  return Claim::port_busy;
}

FrontDoor::Claim FrontDoor::claim_port(std::uint16_t port, Sharing sharing) {
  auto mailbox = mailbox_name(port, job_).bind(SOCK_DGRAM);
  if (!mailbox) return Claim::job_hosted_already;
  port_ = port;
  const Door door = open_door();
  if (door == Door::busy || (door != Door::opened && sharing == Sharing::forbidden)) {
    doorkeeper_.reset();
    return Claim::port_busy;
  }
  if (door == Door::contested) return Claim::undecided;
  mailbox_.emplace(loop_, std::move(mailbox));
  mailbox_->when_readable([this] { read_mailbox(); });
  return Claim::granted;
}

FrontDoor::Door FrontDoor::open_door() {
  const auto name = door_name(address_ ? address_->host() : kEverywhere, port_);
  auto lock = AbstractName(name).bind(SOCK_STREAM);
  if (!lock) return watch_doorkeeper(name) ? Door::shared : Door::contested;
  UniqueFd listening;
  try {
    listening = net::listen_at(address_, port_);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::address_in_use && !mailbox_) throw;
    // The holder may be a job that names this machine in another way.
    for (const auto& other : address_ ? std::vector{door_name(kEverywhere, port_)} : narrow_door_names(port_)) {
      if (watch_doorkeeper(other)) return Door::shared;
    }
    return Door::busy;
  }
  ::listen(lock.get(), INT_MAX);
  door_lock_ = std::move(lock);
  for (const auto& alias : narrow_door_names(port_)) {
    if (address_ && !alias_) alias_ = AbstractName(alias).bind(SOCK_STREAM);
  }
  if (alias_) ::listen(alias_.get(), INT_MAX);
  listener_.emplace(
      loop_, std::move(listening), [this](UniqueFd socket) { lobby_.enter(std::move(socket)); }, handlers_.on_trouble);
  return Door::opened;
}

/// Nobody accepts this connection: it is reset when the lock's socket closes, which is the news we want.
bool FrontDoor::watch_doorkeeper(const std::string& name) {
  auto watch = AbstractName(name).connect(SOCK_STREAM);
  if (!watch) return false;
  doorkeeper_.emplace(loop_, std::move(watch));
  doorkeeper_->when_readable([this] { take_over(); });
  return true;
}

void FrontDoor::take_over() {
  doorkeeper_.reset();
  if (const Door door = open_door(); door == Door::busy || door == Door::contested)
    retry_.after(kTakeOverRetry, [this] { take_over(); });
}

std::vector<int> FrontDoor::descriptors() const {
  return listener_ ? std::vector{mailbox_->fd(), listener_->fd()} : std::vector{mailbox_->fd()};
}

void FrontDoor::read_mailbox() {
  mailbox_->when_readable([this] { read_mailbox(); });
  std::string bytes(kLongestGreeting, '\0');
  std::vector<UniqueFd> sockets;
  const ssize_t received = net::receive_with_descriptors(mailbox_->fd(), bytes, sockets);
  if (received <= 0 || sockets.size() != 1) return;
  bytes.resize(static_cast<std::size_t>(received));
  try {
    if (const auto hello = take_hello(bytes); hello && hello->job == job_) route(std::move(sockets[0]), *hello);
  } catch (const std::runtime_error&) {
    return;  // Any process on this machine can write here.
  }
}

void FrontDoor::route(UniqueFd socket, const Hello& hello) {
  if (hello.job == job_) {
    // It may have come through a door that is wider than this job's own would be.
    if (address_ && net::local_address(socket.get()).host() != address_->host()) return reply(socket, OtherJob{});
    handlers_.callers.on_agent(std::move(socket), hello);
  } else if (const auto mailbox = mailbox_name(port_, hello.job).connect(SOCK_DGRAM)) {
    net::send_with_descriptors(mailbox.get(), encode_frame(hello), std::array{socket.get()});
  } else {
    reply(socket, OtherJob{names_job_ ? job_ : ""});
  }
}

}  // namespace ddp::meeting
