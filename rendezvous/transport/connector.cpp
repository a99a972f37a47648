#include "rendezvous/transport/connector.hpp"

#include <algorithm>
#include <system_error>

#include "base/net/tcp_table.hpp"

namespace ddp::transport {

using namespace protocol;
using Hosting = Endpoint::Hosting;

namespace {

constexpr Duration kLookUpTimeout = 1min;  // Longer than the resolver tries its servers for.

/// Calls back at once for a numeric host.
void look_up(io::Background& background, const std::string& host, std::function<void(const net::Resolution&)> done) {
  if (const auto numeric = net::Address::parse(host)) return done({.addresses = {*numeric}});
  background.run([host] { return net::look_up(host); }, kLookUpTimeout,
                 [done = std::move(done)](const auto& found) { done(found.value_or(net::no_answer())); });
}

}  // namespace

void explain_busy_port(io::Background& background, std::uint16_t port, std::function<void(const std::string&)> done) {
  net::find_port_holder(background, port, [port, done = std::move(done)](const std::string& holder) {
    done(fmt::format("port {} is in use by {}. Stop that process or choose another port.", port, holder));
  });
}

Connector::Connector(io::EventLoop& loop, const Endpoint& endpoint, std::string node_name, Listeners& listeners,
                     Handlers handlers)
    : loop_(loop),
      endpoint_(endpoint),
      node_name_(std::move(node_name)),
      listeners_(listeners),
      handlers_(std::move(handlers)) {}

void Connector::call(const Call& call) {
  calls_.try_emplace(call.link, loop_).first->second.start.at(TimePoint(), [this, call] { begin(call); });
}

void Connector::begin(const Call& call) {
  if (const auto* contact = std::get_if<Contact>(&call.to)) {
    const auto address = net::Address::parse(contact->address, contact->port);
    if (!address) return fail(call.link, "it has no address", false);
    return dial(call, {*address});
  }
  // A designated host does not wait for its name, which may lead to a service or a gateway.
  if (call.may_found && endpoint_.hosting == Hosting::always && try_founding(call.link)) return;
  look_up(calls_.at(call.link).background, place_of(call)->host,
          [this, call](const net::Resolution& resolution) { on_resolved(call, resolution); });
}

/// Null for a call to a contact.
const HostPorts* Connector::place_of(const Call& call) const {
  const auto* index = std::get_if<std::size_t>(&call.to);
  if (index == nullptr) return nullptr;
  return *index == 0 ? &endpoint_ : &endpoint_.alternatives.at(*index - 1);
}

void Connector::on_resolved(const Call& call, const net::Resolution& resolution) {
  const HostPorts& place = *place_of(call);
  const auto& addresses = resolution.addresses;
  if (addresses.empty())
    return fail(call.link, fmt::format("the name {} is unresolved: {}", place.host, resolution.error), false);
  if (&place == &endpoint_) on_loopback_ = std::ranges::all_of(addresses, &net::Address::is_loopback);
  if (call.may_found && endpoint_.hosting == Hosting::if_address_is_local &&
      std::ranges::any_of(addresses, net::is_local) && try_founding(call.link)) {
    return;
  }
  std::vector<net::Address> candidates;
  for (const auto port : place.ports) {
    for (const auto& address : addresses) candidates.push_back(address.with_port(port));
  }
  dial(call, std::move(candidates));
}

/// True if the call needs no dialling: this node hosts, or it must but cannot.
bool Connector::try_founding(LinkId link) {
  auto claim = SharedPort::Claim::undecided;
  try {
    claim = listeners_.claim_endpoint();
  } catch (const std::system_error& error) {
    refuse(link, Verdict::abandoned(
                     fmt::format("cannot listen on port {}: {}", endpoint_.ports.front(), error.code().message())));
    return true;
  }
  port_busy_ = claim == SharedPort::Claim::port_busy;
  if (claim == SharedPort::Claim::granted) {
    cancel(link);
    handlers_.on_founded(link);
    return true;
  }
  // Unless this node must host, the holder may be a tunnel to the real host, or about to exit.
  if (!port_busy_ || endpoint_.hosting != Hosting::always) return false;
  explain_busy_port(calls_.at(link).background, endpoint_.ports.front(),
                    [this, link](const std::string& text) { refuse(link, Verdict::abandoned(text)); });
  return true;
}

void Connector::dial(const Call& call, std::vector<net::Address> addresses) {
  const LinkId link = call.link;
  const auto on_welcome = [this, link](std::unique_ptr<Link> connection, const Welcome& welcome) {
    cancel(link);
    port_busy_ = false;
    handlers_.on_welcome(link, std::move(connection), welcome);
  };
  const auto on_refusal = [this, link](const Refusal& refusal) {
    refuse(link, Verdict::abandoned("cannot join: " + refusal.reason, refusal.exit_status));
  };
  const auto on_failure = [this, link, place = place_of(call)](ClientHandshake::Problem problem,
                                                               const std::string& why) {
    const bool port_closed =
        problem == ClientHandshake::Problem::refused || problem == ClientHandshake::Problem::other_job;
    if (place == &endpoint_ && port_busy_) return blame_port_holder(link, port_closed);
    fail(link, why, port_closed);
  };
  calls_.at(link).handshake.emplace(loop_, std::move(addresses), Hello{.job = endpoint_.job, .name = node_name_},
                                    endpoint_.secret, ClientHandshake::Handlers{on_welcome, on_refusal, on_failure});
}

void Connector::blame_port_holder(LinkId link, bool port_closed) {
  // Finding the holder reads all of /proc, which is too much for every retry.
  if (!busy_advice_.empty()) return fail(link, busy_advice_, port_closed);
  explain_busy_port(calls_.at(link).background, endpoint_.ports.front(),
                    [this, link, port_closed](const std::string& text) {
                      busy_advice_ = "it is not this job's: " + text;
                      fail(link, busy_advice_, port_closed);
                    });
}

void Connector::fail(LinkId link, std::string why, bool port_closed) {
  cancel(link);
  handlers_.on_failure(link, std::move(why), port_closed);
}

void Connector::refuse(LinkId link, Verdict verdict) {
  cancel(link);
  handlers_.on_refusal(link, std::move(verdict));
}

void Connector::claim_alternative() {
  const auto& places = endpoint_.alternatives;
  if (const auto named = std::ranges::find(places, node_name_, &HostPorts::host); named != places.end()) {
    return listeners_.claim_alternative(*named);
  }
  for (const HostPorts& place : places) {
    look_up(alternative_look_ups_.emplace_back(loop_), place.host, [this, &place](const net::Resolution& resolution) {
      if (std::ranges::any_of(resolution.addresses, net::is_local)) listeners_.claim_alternative(place);
    });
  }
}

std::string Connector::address_advice() const {
  const auto only = listeners_.endpoint() != nullptr ? listeners_.endpoint()->address() : std::nullopt;
  if (only && !only->is_loopback())
    return fmt::format("this node listens on {} alone, so the others must use that address", only->host());
  if (!on_loopback_) return {};
  auto text = fmt::format("{}{} a loopback address, which other machines cannot reach", endpoint_.host,
                          net::Address::parse(endpoint_.host) ? " is" : " resolves here to");
  std::vector<std::string> real;
  for (const auto& [interface, address] : net::interface_addresses()) {
    if (address.is_loopback() || address.is_link_local() || real.size() == 3) continue;
    real.push_back(fmt::format("{} ({})", net::host_and_port(address.host(), endpoint_.ports.front()), interface));
  }
  if (real.empty()) return text;
  return fmt::format("{}; to them this node is {}{}", text, join(real, " or "),
                     only ? ", so make that the endpoint here too" : "");
}

}  // namespace ddp::transport
