#pragma once

// Finds the address at which another host reaches the first. The name that ssh was given may be an alias, or lead
// through a jump host or to a network that only the terminal's machine is on.

#include <list>

#include "base/io/listener.hpp"
#include "base/io/pipes.hpp"
#include "base/net/address.hpp"

namespace ddp::launcher::ssh {

/// A host's addresses, best first: the one that ssh came to, IPv4 ones, IPv6 ones, and last loopback.
/// `ssh_connection` is the variable that sshd sets.
std::vector<std::string> addresses_to_offer(const std::vector<net::InterfaceAddress>& own,
                                            std::string_view ssh_connection);

/// Answers every caller, on all addresses, with a token. It reads nothing.
class TokenServer {
 public:
  /// Port 0 picks a free one. Throws std::system_error.
  TokenServer(io::EventLoop& loop, std::uint16_t port, std::string token);

  std::uint16_t port() const { return listener_.port(); }

 private:
  io::Listener listener_;
};

/// Calls all addresses at once, for a few seconds at most.
class AddressProbe {
 public:
  struct Result {
    std::string address;   ///< The first in the list at which the token came. Empty if there is none.
    std::string failures;  ///< What happened at each instead.
  };

  /// `done` runs once, on the loop.
  AddressProbe(io::EventLoop& loop, const std::vector<std::string>& addresses, std::uint16_t port, std::string token,
               std::function<void(Result)> done);

 private:
  struct Call {
    std::string address;
    std::optional<io::Watched> socket;
    std::string answer;
    std::string failure;
  };

  void read(Call& call);
  void decide(bool time_is_up);

  std::string token_;
  std::function<void(Result)> done_;
  std::list<Call> calls_;
  io::Timer decision_;
  io::Timer deadline_;
};

}  // namespace ddp::launcher::ssh
