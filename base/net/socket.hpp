#pragma once

// Thin calls on sockets. Every descriptor made here is close-on-exec, and TCP ones are non-blocking.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/net/address.hpp"
#include "base/time.hpp"
#include "base/unique_fd.hpp"

namespace ddp::net {

/// Port 0 picks a free one. Throws std::system_error.
UniqueFd listen_on(const Address& address);

/// Listens on all IPv6 and IPv4 addresses, or on IPv4 alone where there is no IPv6. Throws std::system_error.
UniqueFd listen_everywhere(std::uint16_t port);

/// On that address, or everywhere. Throws std::system_error.
UniqueFd listen_at(const std::optional<Address>& address, std::uint16_t port);

/// Starts to connect. Once the socket is writable, connect_error() has the result. Throws std::system_error.
UniqueFd begin_connect(const Address& address);

/// 0, or the errno with which the connection failed.
int connect_error(int socket);

void disable_nagle(int socket);
Address local_address(int socket);
std::optional<Address> peer_address(int socket);

/// Blocks until `fd` has one of poll's `events`. False if the deadline came first.
bool wait_until_ready(int fd, short events, TimePoint deadline);

/// Blocks until a whole line has come, and returns it without its end. Reads no further.
std::optional<std::string> read_line(int socket, std::size_t limit, TimePoint deadline);

/// Sends a short request once the socket is connected, and blocks until the peer has closed. Returns what came
/// before that, the deadline, an error or the limit.
std::string exchange(int socket, std::string_view request, std::size_t limit, TimePoint deadline);

/// Two connected Unix sockets of that type, which block. Throws std::system_error.
std::pair<UniqueFd, UniqueFd> socket_pair(int type);

/// In one message.
inline constexpr std::size_t kMaxDescriptors = 16;

/// sendmsg on a Unix socket, with descriptors attached. Returns the bytes sent, or -1 with errno set.
ssize_t send_with_descriptors(int socket, std::string_view bytes, std::span<const int> descriptors);

/// recvmsg on a Unix socket, appending any descriptors. Returns the bytes received, or -1 with errno set.
ssize_t receive_with_descriptors(int socket, std::span<char> buffer, std::vector<UniqueFd>& descriptors);

}  // namespace ddp::net
