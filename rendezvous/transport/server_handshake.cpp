#include "rendezvous/transport/server_handshake.hpp"

#include <algorithm>

#include "base/net/socket.hpp"

namespace ddp::transport {
namespace {

using namespace protocol;

constexpr int kRefusalsToldPerMinute = 3;
constexpr std::size_t kLongestName = 80;
constexpr std::string_view kSecretAdvice = ". Give every node the same DDP_SECRET or --secret-file.";

/// A stranger's text, fit for one line of a log.
std::string name_of(const Hello& hello) {
  auto name = printable(hello.name.substr(0, kLongestName));
  std::ranges::replace(name, '\n', '?');
  return name;
}

}  // namespace

void reply(const UniqueFd& socket, const Message& message) {
  const auto frame = encode_frame(message);
  ::send(socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
}

void ServerHandshake::greet(UniqueFd socket, const Hello& hello) {
  auto link = std::make_unique<Link>(loop_, std::move(socket), Link::Handlers{}, kLongestGreeting);
  if (hello.protocol != kProtocolVersion) {
    refuse(*link,
           fmt::format(
               "{} speaks protocol version {}, but {} speaks version {}. Install the same ddplaunch on every node.",
               name_of(hello), hello.protocol, net::host_name(), kProtocolVersion));
  } else if (secret_.has_value() == hello.nonce.empty()) {
    refuse(*link, fmt::format("{}{}{}{}{}", name_of(hello), secret_ ? " has no secret, but " : " has a secret, but ",
                              net::host_name(), secret_ ? " wants one" : " has none", kSecretAdvice));
  } else if (!secret_) {
    admit(std::move(link), hello, {});
  } else {
    if (callers_.size() >= most_) callers_.erase(callers_.begin());
    const auto id = next_id_++;
    Pending& caller = callers_.try_emplace(id, loop_, hello).first->second;
    caller.nonce = secret_->make_nonce();
    caller.deadline.after(kGreetingTimeout, [this, id] { callers_.erase(id); });
    link->set_handlers({.on_message = [this, id](const Message& message) { on_response(id, message); },
                        .on_closed = [this, id] { callers_.erase(id); }});
    link->send(Challenge{caller.nonce});
    caller.link = std::move(link);
  }
}

void ServerHandshake::on_response(std::uint64_t id, const Message& message) {
  const auto entry = callers_.extract(id);
  Pending& caller = entry.mapped();
  const Secret::Exchange exchange{Secret::subject_of_job(caller.hello.job), caller.hello.nonce, caller.nonce};
  const auto* response = std::get_if<Response>(&message);
  if (response != nullptr && secret_->accepts(response->proof, Secret::Side::caller, exchange)) {
    admit(std::move(caller.link), caller.hello, secret_->prove(Secret::Side::host, exchange));
  } else {
    refuse(*caller.link,
           fmt::format("{} and {} have different secrets{}", name_of(caller.hello), net::host_name(), kSecretAdvice));
  }
}

void ServerHandshake::admit(std::unique_ptr<Link> link, const Hello& hello, std::string proof) {
  const auto peer = net::peer_address(link->fd());
  if (!peer) return;
  Welcome welcome = handlers_.make_welcome(*peer);
  welcome.caller = peer->text();
  welcome.proof = std::move(proof);
  link->trust();
  link->send(welcome);
  handlers_.on_admitted(std::move(link), hello);
}

void ServerHandshake::refuse(Link& link, const std::string& reason) {
  link.send(Refusal{reason});
  if (const auto now = Clock::now(); now >= minute_ends_) {
    minute_ends_ = now + 1min;
    refusals_ = 0;
  }
  if (refusals_ == kRefusalsToldPerMinute) return;
  ++refusals_;
  const auto peer = net::peer_address(link.fd());
  handlers_.on_trouble(fmt::format("refused a node{}: {}", peer ? " at " + peer->host() : "", reason));
}

}  // namespace ddp::transport
