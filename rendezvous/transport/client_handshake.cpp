#include "rendezvous/transport/client_handshake.hpp"

#include <system_error>

#include "base/net/socket.hpp"
#include "rendezvous/transport/protocol_sniffer.hpp"

namespace ddp::transport {
namespace {

using namespace protocol;

constexpr Duration kStagger = 250ms;
/// Short enough that the first "waiting" line, at 3 s, can say that the endpoint is silent.
constexpr Duration kAnswerTimeout = 2s;

std::string explain(ClientHandshake::Problem problem, const std::string& where, const std::string& detail) {
  switch (problem) {
    case ClientHandshake::Problem::unroutable: return fmt::format("{} cannot be reached: {}", where, detail);
    case ClientHandshake::Problem::refused:
      return fmt::format("{} refused the connection, so no ddplaunch listens at that address", where);
    case ClientHandshake::Problem::silent:
      return fmt::format("{} is silent: the host is down, or a firewall drops connections to that port", where);
    case ClientHandshake::Problem::mute:
      return fmt::format("{} accepts connections but is silent: it is not ddplaunch, or it is frozen", where);
    case ClientHandshake::Problem::foreign:
      return fmt::format("{} is not ddplaunch: another program has that port", where);
    case ClientHandshake::Problem::other_job:
      return fmt::format("{} serves {}, not ours: check --rdzv-id, or start our node on that host", where,
                         detail.empty() ? "another job" : fmt::format("the job '{}'", detail));
  }
  return {};
}

}  // namespace

ClientHandshake::ClientHandshake(io::EventLoop& loop, std::vector<net::Address> addresses, Hello hello,
                                 std::optional<Secret> secret, Handlers handlers)
    : loop_(loop),
      addresses_(std::move(addresses)),
      hello_(std::move(hello)),
      secret_(secret),
      handlers_(std::move(handlers)) {
  stagger_.after(0s, [this] { start_next(); });
}

void ClientHandshake::start_next() {
  if (next_ == addresses_.size()) {
    if (!calls_.empty()) return;
    const auto [problem, text] = *worst_;
    std::exchange(handlers_, {}).on_failure(problem, text);
    return;
  }
  const auto index = next_++;
  stagger_.after(kStagger, [this] { start_next(); });
  Call& call = calls_.try_emplace(index, loop_).first->second;
  try {
    call.connecting.emplace(loop_, net::begin_connect(addresses_[index]));
  } catch (const std::system_error& error) {
    const bool refused = error.code() == std::errc::connection_refused;
    fail(index, refused ? Problem::refused : Problem::unroutable, error.code().message());
    return;
  }
  call.connecting->when_writable([this, index] { on_connected(index); });
  call.deadline.after(kAnswerTimeout, [this, index] { fail(index, Problem::silent); });
}

void ClientHandshake::on_connected(std::size_t index) {
  Call& call = calls_.at(index);
  if (const int error = net::connect_error(call.connecting->fd()); error != 0)
    return fail(index, error == ECONNREFUSED ? Problem::refused : Problem::unroutable, error_text(error));
  call.link = std::make_unique<Link>(
      loop_, call.connecting->release(),
      Link::Handlers{.on_message = [this, index](const Message& answer) { on_answer(index, answer); },
                     .on_closed = [this, index] { fail(index, Problem::foreign); }},
      kLongestGreeting);
  if (secret_) hello_.nonce = secret_->make_nonce();
  call.exchange = {Secret::subject_of_job(hello_.job), hello_.nonce};
  call.link->send(hello_);
  call.deadline.after(kAnswerTimeout, [this, index] { fail(index, Problem::mute); });
}

void ClientHandshake::on_answer(std::size_t index, const Message& answer) {
  Call& call = calls_.at(index);
  if (const auto* challenge = std::get_if<Challenge>(&answer);
      challenge != nullptr && secret_ && call.exchange.hosts_nonce.empty()) {
    call.exchange.hosts_nonce = challenge->nonce;
    call.link->send(Response{secret_->prove(Secret::Side::caller, call.exchange)});
    return;
  }
  const auto* welcome = std::get_if<Welcome>(&answer);
  if (welcome == nullptr && !std::holds_alternative<Refusal>(answer)) {
    const auto* other = std::get_if<OtherJob>(&answer);
    fail(index, other ? Problem::other_job : Problem::foreign, other ? other->job : "");
    return;
  }
  const bool is_genuine =
      welcome != nullptr && (!secret_ || secret_->accepts(welcome->proof, Secret::Side::host, call.exchange));
  auto link = std::move(call.link);
  calls_.clear();
  stagger_.cancel();
  const auto handlers = std::exchange(handlers_, {});
  if (is_genuine) {
    link->trust();
    handlers.on_welcome(std::move(link), *welcome);
  } else if (welcome != nullptr) {
    handlers.on_refusal({fmt::format("{} could not prove that it knows the secret. Check who listens there.",
                                     addresses_[index].text())});
  } else {
    handlers.on_refusal(std::get<Refusal>(answer));
  }
}

void ClientHandshake::fail(std::size_t index, Problem problem, const std::string& detail) {
  calls_.erase(index);
  if (!worst_ || problem > worst_->first) {
    const auto& address = addresses_[index];
    worst_.emplace(problem, explain(problem, net::host_and_port(address.host(), address.port()), detail));
  }
  stagger_.after(0s, [this] { start_next(); });
}

}  // namespace ddp::transport
