#include "launcher/ssh/address_probe.hpp"

#include <algorithm>
#include <array>
#include <system_error>

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::launcher::ssh {

constexpr std::size_t kMostAddresses = 32;
/// How long an address that has answered waits for a better one: enough for one lost packet.
constexpr Duration kTimeoutForBetter = 1500ms;
constexpr Duration kTimeout = 15s;

std::vector<std::string> addresses_to_offer(const std::vector<net::InterfaceAddress>& own,
                                            std::string_view ssh_connection) {
  const auto words = split(ssh_connection, ' ');
  const auto called = words.size() == 4 ? net::Address::parse(words[2]) : std::nullopt;
  std::vector<net::Address> usable;
  for (const auto& [interface, address] : own) {
    if (!address.is_loopback() && !address.is_link_local()) usable.push_back(address);
  }
  std::ranges::stable_sort(usable, {}, [&](const net::Address& address) {
    return called && address.host() == called->host() ? 0 : address.family() == AF_INET ? 1 : 2;
  });
  std::vector<std::string> addresses;
  for (const auto& address : usable) {
    if (addresses.size() < kMostAddresses) addresses.push_back(address.host());
  }
  addresses.emplace_back("127.0.0.1");
  return addresses;
}

TokenServer::TokenServer(io::EventLoop& loop, std::uint16_t port, std::string token)
    : listener_(
          loop, net::listen_everywhere(port),
          [token = std::move(token)](UniqueFd caller) {
            ::send(caller.get(), token.data(), token.size(), MSG_NOSIGNAL);
          },
          [](const std::string&) {}) {}

AddressProbe::AddressProbe(io::EventLoop& loop, const std::vector<std::string>& addresses, std::uint16_t port,
                           std::string token, std::function<void(Result)> done)
    : token_(std::move(token)), done_(std::move(done)), decision_(loop), deadline_(loop) {
  for (const auto& text : addresses) {
    const auto address = net::Address::parse(text, port);
    if (!address) continue;
    Call& call = calls_.emplace_back();
    call.address = text;
    try {
      call.socket.emplace(loop, net::begin_connect(*address));
      call.socket->when_readable([this, &call] { read(call); });
    } catch (const std::system_error& error) {
      call.failure = error.code().message();
    }
  }
  decision_.after(0s, [this] { decide(false); });
  deadline_.after(kTimeout, [this] { decide(true); });
}

void AddressProbe::read(Call& call) {
  std::array<char, 64> buffer;
  const ssize_t size = ::read(call.socket->fd(), buffer.data(), buffer.size());
  if (size > 0) call.answer.append(buffer.data(), static_cast<std::size_t>(size));
  if (call.answer == token_) {
    decision_.after(kTimeoutForBetter, [this] { decide(true); });
  } else if (size < 0 && errno != EAGAIN && errno != EINTR) {
    call.failure = error_text(errno);
  } else if (size == 0 || !token_.starts_with(call.answer)) {
    call.failure = "another program answers";
  } else {
    return call.socket->when_readable([this, &call] { read(call); });
  }
  call.socket.reset();
  decide(false);
}

void AddressProbe::decide(bool time_is_up) {
  if (!done_) return;
  std::vector<std::string> failures;
  for (const Call& call : calls_) {
    if (call.answer == token_) return std::exchange(done_, {})({.address = call.address});
    if (call.socket && !time_is_up) return;
    failures.push_back(fmt::format("{} ({})", call.address, call.socket ? "silent" : call.failure));
  }
  std::exchange(done_, {})({.failures = join(failures, ", ")});
}

}  // namespace ddp::launcher::ssh
