#include "base/net/tcp_table.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ddp::net {
namespace {

constexpr const char* kUnknownHolder = "another process";
constexpr Duration kHolderTimeout = 5s;

/// "0100007F:1F90": the address as 32-bit words in the machine's order, and the port.
Address parse_address(std::string_view text) {
  const auto digits = text.substr(0, text.find(':'));
  std::array<std::uint32_t, 4> words{};
  for (std::size_t word = 0; word < std::min(words.size(), digits.size() / 8); ++word)
    words[word] = parse_integer<std::uint32_t>(digits.substr(word * 8, 8), 16).value_or(0);
  const sockaddr_in v4{.sin_family = AF_INET, .sin_addr = {words[0]}};
  sockaddr_in6 v6{.sin6_family = AF_INET6};
  std::memcpy(&v6.sin6_addr, words.data(), sizeof v6.sin6_addr);
  return Address(digits.size() > 8 ? reinterpret_cast<const sockaddr*>(&v6) : reinterpret_cast<const sockaddr*>(&v4))
      .with_port(parse_integer<std::uint16_t>(text.substr(text.find(':') + 1), 16).value_or(0));
}

}  // namespace

std::vector<TcpSocket> tcp_sockets() {
  std::vector<TcpSocket> sockets;
  for (const auto& row : split(read_file("/proc/net/tcp") + read_file("/proc/net/tcp6"), '\n')) {
    std::string local;
    std::string remote;
    std::string state;
    std::string skip;
    std::string uid;
    std::uint64_t inode = 0;
    std::istringstream(row) >> skip >> local >> remote >> state >> skip >> skip >> skip >> uid >> skip >> inode;
    if (inode == 0) continue;
    sockets.push_back({parse_address(local), parse_address(remote), state == "0A", state == "01", uid,
                       fmt::format("socket:[{}]", inode)});
  }
  return sockets;
}

std::string port_holder(std::uint16_t port) {
  auto sockets = tcp_sockets();
  std::erase_if(sockets, [&](const TcpSocket& socket) { return socket.local.port() != port; });
  if (sockets.empty()) return kUnknownHolder;
  const auto& socket = *std::ranges::max_element(sockets, {}, &TcpSocket::listening);
  for (const int pid : numbered_entries("/proc")) {
    for (const int fd : numbered_entries(fmt::format("/proc/{}/fd", pid))) {
      if (read_link(fmt::format("/proc/{}/fd/{}", pid, fd)) == socket.link)
        return fmt::format("{} (pid {})", trim(read_file(fmt::format("/proc/{}/comm", pid))), pid);
    }
  }
  return fmt::format("a process of uid {}", socket.uid);
}

void find_port_holder(io::Background& background, std::uint16_t port, std::function<void(const std::string&)> done) {
  background.run([port] { return port_holder(port); }, kHolderTimeout,
                 [done = std::move(done)](const auto& holder) { done(holder.value_or(kUnknownHolder)); });
}

}  // namespace ddp::net
