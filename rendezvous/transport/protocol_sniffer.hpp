#pragma once

#include <map>

#include "base/io/event_loop.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::transport {

/// The size of a message from a caller that has not been let in.
inline constexpr std::size_t kLongestGreeting = 4096;
inline constexpr Duration kGreetingTimeout = 30s;

/// So many eighths of the limit on descriptors.
std::size_t share_of_descriptors(std::size_t eighths);

/// How many connections may wait at one step of being let in: that share, and 16,384 at most.
/// The oldest makes room for a new one, so idle strangers can neither keep a member out nor use up descriptors.
std::size_t most_waiting_callers(std::size_t eighths);

/// Nothing while the frame is incomplete. Throws BadMessage.
std::optional<protocol::Hello> take_hello(std::string& bytes);

/// Holds new connections until their first bytes tell agents from c10d clients, and reads each agent's Hello.
class ProtocolSniffer {
 public:
  /// Neither may destroy the sniffer.
  struct Handlers {
    std::function<void(UniqueFd, const protocol::Hello&)> on_agent;
    std::function<void(UniqueFd)> on_store_client;
  };

  /// The default share of the descriptors lets 10,000 store clients arrive at once under a limit of 16,384.
  ProtocolSniffer(io::EventLoop& loop, Handlers handlers, std::size_t eighths = 5)
      : loop_(loop), handlers_(std::move(handlers)), most_(most_waiting_callers(eighths)) {}

  void enter(UniqueFd socket);

  /// Closes the connections that have not spoken yet, which may be an earlier attempt's store clients.
  void drop_silent();

 private:
  struct Pending {
    Pending(io::EventLoop& loop, UniqueFd fd) : socket(loop, std::move(fd)), deadline(loop) {}
    io::Watched socket;
    io::Timer deadline;  // From its first byte only: an old PyTorch connects long before it speaks.
    std::string greeting;
  };

  void on_readable(std::uint64_t id);

  io::EventLoop& loop_;
  Handlers handlers_;
  std::size_t most_;
  std::map<std::uint64_t, Pending> pending_;

  std::uint64_t next_id_ = 0;
};

}  // namespace ddp::transport
