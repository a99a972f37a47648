#pragma once

// What /proc tells of the TCP sockets in this network namespace.

#include "base/io/background.hpp"
#include "base/net/address.hpp"

namespace ddp::net {

struct TcpSocket {
  Address local;
  Address remote;
  bool listening = false;
  bool established = false;
  std::string uid;
  std::string link;  ///< What its descriptors point to in /proc/PID/fd: "socket:[1234]".
};

/// Those that some process still has open.
std::vector<TcpSocket> tcp_sockets();

/// Who has a TCP port, as well as we may see: "python3 (pid 4411)", "a process of uid 1002" or "another process".
std::string port_holder(std::uint16_t port);

/// The same for a loop.
void find_port_holder(io::Background& background, std::uint16_t port, std::function<void(const std::string&)> done);

}  // namespace ddp::net
