#include "launcher/status/status_socket.hpp"

#include <algorithm>
#include <array>

#include "base/net/abstract_name.hpp"
#include "base/net/socket.hpp"
#include "launcher/monitor/peer_messages.hpp"

namespace ddp::launcher {
namespace {

using transport::Secret;

/// In the order of StatusRequest.
constexpr std::array<std::string_view, 5> kRequests = {"outline", "status", "stacks", "profile", "restart"};
constexpr Duration kOutlineTimeout = 3s;
constexpr Duration kTimeout = 20s;
constexpr std::size_t kLongestReply = std::size_t{1} << 30;
constexpr std::size_t kLongestLine = 256;
constexpr const char* kSubject = "status";

std::string prefix() { return fmt::format("ddplaunch/status/{}/", ::geteuid()); }

bool serve(const StatusSource& source, const std::optional<Secret>& secret, const std::string& nonce,
           std::string_view line, const RequestServer::Reply& reply) {
  if (!line.ends_with('\n')) return false;
  auto words = split(trim(line), ' ');
  words.resize(3);
  const Secret::Exchange exchange{kSubject, words[1], nonce};
  if (secret && !secret->accepts(words[2], Secret::Side::caller, exchange)) {
    reply("\n");
    return true;
  }
  const auto send = [reply, proof = secret ? secret->prove(Secret::Side::host, exchange) : ""](const JobView& job) {
    reply(fmt::format("{}\n{}", proof, encode_view(job)));
  };
  switch (static_cast<StatusRequest>(std::ranges::find(kRequests, words[0]) - kRequests.begin())) {
    case StatusRequest::status: source.whole_job(Depth::status, send); break;
    case StatusRequest::stacks: source.whole_job(Depth::full, send); break;
    case StatusRequest::profile: source.whole_job(Depth::profile, send); break;
    case StatusRequest::restart: source.restart(); [[fallthrough]];
    default: send(source.outline());
  }
  return true;
}

}  // namespace

std::unique_ptr<RequestServer> serve_status(io::EventLoop& loop, StatusSource source,
                                            const std::optional<Secret>& secret) {
  auto socket = net::AbstractName(fmt::format("{}{}/{}", prefix(), random_name(8), ::getpid())).bind(SOCK_STREAM);
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) return nullptr;
  auto admit = [source = std::move(source), secret](int client) -> std::optional<RequestServer::Session> {
    if (!net::is_same_user(client)) return std::nullopt;
    const auto nonce = secret ? secret->make_nonce() : "";
    return RequestServer::Session{nonce + '\n', [&source, &secret, nonce](std::string_view line, const auto& reply) {
                                    return serve(source, secret, nonce, line, reply);
                                  }};
  };
  return std::make_unique<RequestServer>(loop, std::move(socket), std::move(admit));
}

std::vector<std::string> find_launchers() { return net::AbstractName::starting_with(prefix()); }

StatusAnswer ask_launcher(const std::string& socket, StatusRequest request, const std::optional<Secret>& secret) {
  const auto connection = net::AbstractName(socket).connect(SOCK_STREAM);
  if (!connection || !net::is_same_user(connection.get())) return {};
  const auto deadline = Clock::now() + (request == StatusRequest::outline ? kOutlineTimeout : kTimeout);
  const auto challenge = net::read_line(connection.get(), kLongestLine, deadline);
  if (!challenge) return {};
  if (secret.has_value() == challenge->empty()) return {.secrets_differ = true};

  const Secret::Exchange exchange{kSubject, secret ? secret->make_nonce() : "", *challenge};
  const auto line = fmt::format("{} {} {}\n", kRequests.at(static_cast<std::size_t>(request)), exchange.callers_nonce,
                                secret ? secret->prove(Secret::Side::caller, exchange) : "");
  const auto reply = net::exchange(connection.get(), line, kLongestReply, deadline);
  const auto end_of_proof = reply.find('\n');
  if (end_of_proof == std::string::npos) return {};
  if (secret && !secret->accepts(reply.substr(0, end_of_proof), Secret::Side::host, exchange))
    return {.secrets_differ = true};
  return {decode_view(reply.substr(end_of_proof + 1))};
}

int launcher_pid(const std::string& socket) { return parse_integer<int>(base_name(socket)).value_or(0); }

}  // namespace ddp::launcher
