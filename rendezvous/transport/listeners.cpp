#include "rendezvous/transport/listeners.hpp"

#include <algorithm>
#include <system_error>

#include "base/net/socket.hpp"
#include "rendezvous/transport/server_handshake.hpp"

namespace ddp::meeting {

Doors::Doors(io::EventLoop& loop, const Endpoint& endpoint, bool narrow, FrontDoor::Handlers handlers)
    : loop_(loop),
      endpoint_(endpoint),
      narrow_(narrow),
      handlers_(std::move(handlers)),
      lobby_(loop, {.on_agent =
                        [this](UniqueFd socket, const membership::Hello& hello) {
                          if (hello.job != endpoint_.job) return reply(socket, membership::OtherJob{});
                          handlers_.callers.on_agent(std::move(socket), hello);
                        },
                    .on_store_client = [](UniqueFd) {}}) {}

/// A name may lead other machines to other addresses than it leads this one to. A node that is told to host is often
/// given loopback, while the others are given its real address.
std::optional<net::Address> Doors::address_for(const Place& place) const {
  const auto address = net::Address::parse(place.host);
  if (!narrow_ || !address || address->is_wildcard() || !net::is_local(*address)) return std::nullopt;
  return address->is_loopback() && endpoint_.hosting == Endpoint::Hosting::always ? std::nullopt : address;
}

FrontDoor::Claim Doors::claim_endpoint() {
  if (front_) return FrontDoor::Claim::granted;
  try {
    const auto claim = front_.emplace(loop_, endpoint_, address_for(endpoint_), handlers_).claim(endpoint_.ports);
    if (claim != FrontDoor::Claim::granted) front_.reset();
    return claim;
  } catch (const std::system_error&) {
    front_.reset();
    throw;
  }
}

void Doors::claim_alternative(const Place& place) {
  if (front_ || side_ || closed_) return;
  auto handlers = handlers_;
  handlers.callers.on_store_client = [](UniqueFd) {};
  try {
    if (side_.emplace(loop_, endpoint_, address_for(place), handlers).claim(place.ports) != FrontDoor::Claim::granted) {
      side_.reset();
    }
  } catch (const std::system_error& error) {
    side_.reset();
    handlers_.on_trouble("newcomers cannot find the job at " + place.text() + ": " + error.code().message());
  }
}

std::uint16_t Doors::open_own(const std::optional<net::Address>& address) {
  const auto name = address ? address->host() : "";
  try {
    if (!own_.contains(name)) {
      own_.try_emplace(
          name, loop_, net::listen_at(address, 0), [this](UniqueFd socket) { lobby_.enter(std::move(socket)); },
          handlers_.on_trouble);
    }
    return own_.at(name).port();
  } catch (const std::system_error& error) {
    handlers_.on_trouble("this node cannot succeed the coordinator, as it cannot listen: " + error.code().message());
    return 0;
  }
}

/// Empty stands for all.
std::vector<std::optional<net::Address>> Doors::addresses() const {
  std::vector<std::optional<net::Address>> all;
  for (const auto* door : {&front_, &side_}) {
    if (*door) all.push_back((*door)->address());
  }
  for (const auto& entry : own_) all.push_back(net::Address::parse(entry.first));
  return all;
}

bool Doors::are_confined() const {
  return std::ranges::all_of(addresses(), [](const auto& each) { return each && each->is_loopback(); });
}

bool Doors::are_only_at(const net::Address& address) const {
  return std::ranges::all_of(addresses(), [&](const auto& each) { return each && each->host() == address.host(); });
}

void Doors::close() {
  closed_ = true;
  front_.reset();
  side_.reset();
  own_.clear();
}

std::vector<int> Doors::descriptors() const {
  std::vector<int> all;
  for (const auto* door : {&front_, &side_}) {
    if (*door) std::ranges::copy((*door)->descriptors(), std::back_inserter(all));
  }
  for (const auto& entry : own_) all.push_back(entry.second.fd());
  return all;
}

}  // namespace ddp::meeting
