#include "base/net/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <climits>
#include <cstring>
#include <system_error>

#include "base/text.hpp"

namespace ddp::net {
namespace {

struct ControlBuffer {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

void set_option(int socket, int level, int name, int value) { ::setsockopt(socket, level, name, &value, sizeof value); }

UniqueFd open_tcp(int family) {
  UniqueFd socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) throw_errno();
  return socket;
}

}  // namespace

UniqueFd listen_on(const Address& address) {
  auto socket = open_tcp(address.family());
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family() == AF_INET6) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  disable_nagle(socket.get());  // Accepted sockets inherit it.
  // The kernel cuts the backlog down to its own maximum.
  if (::bind(socket.get(), address.raw(), address.raw_size()) != 0 || ::listen(socket.get(), INT_MAX) != 0)
    throw_errno();
  return socket;
}

UniqueFd listen_everywhere(std::uint16_t port) {
  try {
    return listen_on(*Address::parse("::", port));
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::address_in_use) throw;
    return listen_on(*Address::parse("0.0.0.0", port));
  }
}

UniqueFd listen_at(const std::optional<Address>& address, std::uint16_t port) {
  return address ? listen_on(address->with_port(port)) : listen_everywhere(port);
}

UniqueFd begin_connect(const Address& address) {
  auto socket = open_tcp(address.family());
  disable_nagle(socket.get());
  // Should this socket be given the very port that it dials, it must not keep the real listener from binding.
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (::connect(socket.get(), address.raw(), address.raw_size()) != 0 && errno != EINPROGRESS) throw_errno();
  return socket;
}

int connect_error(int socket) {
  int error = 0;
  socklen_t size = sizeof error;
  if (::getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0) return errno;
  if (error != 0) return error;
  const auto peer = peer_address(socket);
  if (!peer) return ECONNRESET;
  // TCP lets a socket that keeps dialling a closed local port connect to itself.
  const auto local = local_address(socket);
  return local.port() == peer->port() && local.host() == peer->host() ? ECONNREFUSED : 0;
}

void disable_nagle(int socket) { set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

Address local_address(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* raw = reinterpret_cast<sockaddr*>(&storage);
  if (::getsockname(socket, raw, &size) != 0) throw_errno();
  return Address(raw);
}

std::optional<Address> peer_address(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* raw = reinterpret_cast<sockaddr*>(&storage);
  if (::getpeername(socket, raw, &size) != 0) return std::nullopt;
  return Address(raw);
}

bool wait_until_ready(int fd, short events, TimePoint deadline) {
  pollfd request{.fd = fd, .events = events};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    if (::poll(&request, 1, static_cast<int>(std::clamp<long long>(left, 0, INT_MAX))) > 0) return true;
    if (Clock::now() >= deadline) return false;
  }
}

std::optional<std::string> read_line(int socket, std::size_t limit, TimePoint deadline) {
  std::string line;
  for (char next = 0;
       line.size() <= limit && wait_until_ready(socket, POLLIN, deadline) && ::read(socket, &next, 1) == 1;) {
    if (next == '\n') return line;
    line += next;
  }
  return std::nullopt;
}

std::string exchange(int socket, std::string_view request, std::size_t limit, TimePoint deadline) {
  std::string reply;
  if (!wait_until_ready(socket, POLLOUT, deadline)) return reply;
  ::send(socket, request.data(), request.size(), MSG_NOSIGNAL);
  while (reply.size() < limit && wait_until_ready(socket, POLLIN, deadline)) {
    std::array<char, 16384> buffer;
    const ssize_t size = ::read(socket, buffer.data(), buffer.size());
    if (size <= 0) break;
    reply.append(buffer.data(), static_cast<std::size_t>(size));
  }
  return reply;
}

std::pair<UniqueFd, UniqueFd> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot make a pair of sockets");
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

ssize_t send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors) {
  assert(descriptors.size() <= kMaxDescriptors);
  iovec data{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

ssize_t receive_with_descriptors(int socket, std::span<char> buffer, std::vector<UniqueFd>& descriptors) {
  iovec data{.iov_base = buffer.data(), .iov_len = buffer.size()};
  ControlBuffer control;
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.bytes.data(), .msg_controllen = control.bytes.size()};
  const ssize_t received = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  const cmsghdr* header = received < 0 ? nullptr : CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t offset = 0; CMSG_LEN(offset) < header->cmsg_len; offset += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + offset, sizeof fd);
      descriptors.emplace_back(fd);
    }
  }
  return received;
}

}  // namespace ddp::net
