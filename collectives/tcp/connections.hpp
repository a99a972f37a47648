#pragma once

// A rank's TCP connections to the others of its group. Each is made when it is first needed. No thread is needed to
// answer a call, since the kernel completes a connection and holds its first bytes until it is accepted.

#include <poll.h>

#include <deque>
#include <map>

#include "base/net/address.hpp"
#include "base/unique_fd.hpp"
#include "collectives/core/context.hpp"

namespace ddp::detail {

class Bootstrap;

namespace tcp {

struct Link {
  /// The lower rank dials for collectives, which use both directions. For messages, the sender dials.
  enum class Use : std::uint32_t { collectives, sending, receiving };

  int peer;
  Use use;

  auto operator<=>(const Link&) const = default;
};

/// Thread-safe, and no call blocks. Throws Failure.
class Connections {
 public:
  /// Listens, and learns where the others do. Collective.
  Connections(GroupContext& context, Bootstrap& bootstrap);

  /// The link's socket, which lives as long as this does. If there is none yet, it works towards one, and returns -1.
  /// `awaited` then says what to poll for. `request` is the call that needs it.
  int find(Link link, const Request& request, pollfd& awaited);

  /// Makes sure of a connection through which is_gone() can tell.
  void watch(int rank);
  bool is_gone(int rank);

  /// Lets the peers know at once that this rank has given up.
  void hang_up();

 private:
  static constexpr std::size_t kTokenBytes = 32;

  /// The first bytes on a connection. The token is the listener's own, and keeps stray connections out.
  struct Hello {
    std::array<char, kTokenBytes> token;
    std::int32_t rank;
    Link::Use use;
  };

  struct Contact {
    net::Address address;
    std::string token;
  };

  struct Connection {
    UniqueFd socket;
    bool is_ready = false;
    /// The errno of the last try, and when there may be another.
    int error = 0;
    TimePoint retry_at;
    TimePoint warn_at = Clock::now() + 10s;
  };

  struct Caller {
    UniqueFd socket;
    Hello hello{};
    std::size_t received = 0;
  };

  bool dials(Link link) const;
  Connection& dial(Link link);
  void accept_callers();
  /// False if it has yet to say who it is.
  bool identify(Caller& caller);
  bool has_closed(int rank);

  const RankTable& rank_table_;
  std::string token_;
  std::vector<Contact> contacts_;
  std::mutex mutex_;
  UniqueFd listener_;
  std::deque<Caller> callers_;
  std::map<Link, Connection> connections_;
};

}  // namespace tcp
}  // namespace ddp::detail
