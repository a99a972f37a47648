#include "rendezvous/transport/listeners.hpp"

#include <algorithm>
#include <system_error>

#include "base/net/socket.hpp"
#include "rendezvous/transport/server_handshake.hpp"

namespace ddp::transport {

Listeners::Listeners(io::EventLoop& loop, const Endpoint& endpoint, bool narrow, SharedPort::Handlers handlers)
    : loop_(loop),
      endpoint_(endpoint),
      narrow_(narrow),
      handlers_(std::move(handlers)),
      sniffer_(loop, {.on_agent =
                          [this](UniqueFd socket, const protocol::Hello& hello) {
                            if (hello.job != endpoint_.job) return reply(socket, protocol::OtherJob{});
                            handlers_.callers.on_agent(std::move(socket), hello);
                          },
                      .on_store_client = [](UniqueFd) {}}) {}

/// A name may lead other machines to other addresses than it leads this one to. A node that is told to host is often
/// given loopback, while the others are given its real address.
std::optional<net::Address> Listeners::address_for(const HostPorts& place) const {
  const auto address = net::Address::parse(place.host);
  if (!narrow_ || !address || address->is_wildcard() || !net::is_local(*address)) return std::nullopt;
  return address->is_loopback() && endpoint_.hosting == Endpoint::Hosting::always ? std::nullopt : address;
}

SharedPort::Claim Listeners::claim_endpoint() {
  if (primary_) return SharedPort::Claim::granted;
  try {
    const auto claim = primary_.emplace(loop_, endpoint_, address_for(endpoint_), handlers_).claim(endpoint_.ports);
    if (claim != SharedPort::Claim::granted) primary_.reset();
    return claim;
  } catch (const std::system_error&) {
    primary_.reset();
    throw;
  }
}

void Listeners::claim_alternative(const HostPorts& place) {
  if (primary_ || side_ || closed_) return;
  auto handlers = handlers_;
  handlers.callers.on_store_client = [](UniqueFd) {};
  try {
    if (side_.emplace(loop_, endpoint_, address_for(place), handlers).claim(place.ports) !=
        SharedPort::Claim::granted) {
      side_.reset();
    }
  } catch (const std::system_error& error) {
    side_.reset();
    handlers_.on_trouble("newcomers cannot find the job at " + place.text() + ": " + error.code().message());
  }
}

std::uint16_t Listeners::open_own(const std::optional<net::Address>& address) {
  const auto name = address ? address->host() : "";
  try {
    if (!own_.contains(name)) {
      own_.try_emplace(
          name, loop_, net::listen_at(address, 0), [this](UniqueFd socket) { sniffer_.enter(std::move(socket)); },
          handlers_.on_trouble);
    }
    return own_.at(name).port();
  } catch (const std::system_error& error) {
    handlers_.on_trouble("this node cannot take over as coordinator, because it cannot listen: " +
                         error.code().message());
    return 0;
  }
}

/// Empty stands for all.
std::vector<std::optional<net::Address>> Listeners::addresses() const {
  std::vector<std::optional<net::Address>> all;
  for (const auto* listener : {&primary_, &side_}) {
    if (*listener) all.push_back((*listener)->address());
  }
  for (const auto& entry : own_) all.push_back(net::Address::parse(entry.first));
  return all;
}

bool Listeners::are_confined() const {
  return std::ranges::all_of(addresses(), [](const auto& each) { return each && each->is_loopback(); });
}

bool Listeners::are_only_at(const net::Address& address) const {
  return std::ranges::all_of(addresses(), [&](const auto& each) { return each && each->host() == address.host(); });
}

void Listeners::close() {
  closed_ = true;
  primary_.reset();
  side_.reset();
  own_.clear();
}

std::vector<int> Listeners::descriptors() const {
  std::vector<int> all;
  for (const auto* listener : {&primary_, &side_}) {
    if (*listener) std::ranges::copy((*listener)->descriptors(), std::back_inserter(all));
  }
  for (const auto& entry : own_) all.push_back(entry.second.fd());
  return all;
}

}  // namespace ddp::transport
