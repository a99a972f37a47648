#pragma once

#include <map>

#include "base/net/address.hpp"
#include "rendezvous/transport/link.hpp"
#include "rendezvous/transport/secret.hpp"

namespace ddp::transport {

/// One try at reaching a launcher among several addresses, with the caller's half of the handshake. They are tried
/// in order, but one that is slow to answer does not hold up the next.
class ClientHandshake {
 public:
  /// In rising order of how much each tells the user.
  enum class Problem { unroutable, refused, silent, mute, foreign, other_job };

  /// Exactly one handler is called, never from the constructor, and it may destroy this object.
  struct Handlers {
    std::function<void(std::unique_ptr<Link>, const protocol::Welcome&)> on_welcome;
    std::function<void(const protocol::Refusal&)> on_refusal;
    std::function<void(Problem, const std::string&)> on_failure;
  };

  ClientHandshake(io::EventLoop& loop, std::vector<net::Address> addresses, protocol::Hello hello,
                  std::optional<Secret> secret, Handlers handlers);

 private:
  struct Call {
    explicit Call(io::EventLoop& loop) : deadline(loop) {}
    io::Timer deadline;
    std::optional<io::Watched> connecting;
    std::unique_ptr<Link> link;
    Secret::Exchange exchange;
  };

  void start_next();
  void on_connected(std::size_t index);
  void on_answer(std::size_t index, const protocol::Message& answer);
  void fail(std::size_t index, Problem problem, const std::string& detail = {});

  io::EventLoop& loop_;
  std::vector<net::Address> addresses_;
  protocol::Hello hello_;
  std::optional<Secret> secret_;
  Handlers handlers_;
  io::Timer stagger_{loop_};
  std::size_t next_ = 0;
  std::map<std::size_t, Call> calls_;
  std::optional<std::pair<Problem, std::string>> worst_;
};

}  // namespace ddp::transport
