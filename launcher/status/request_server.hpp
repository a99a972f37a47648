#pragma once

#include <map>
#include <optional>

#include "base/io/background.hpp"
#include "base/io/connection.hpp"
#include "base/io/listener.hpp"

namespace ddp::launcher {

/// Serves one small request on each connection. Clients are limited in number, in what they send and in time.
class RequestServer {
 public:
  /// May be called once, then or later, and also after the server has gone.
  using Reply = std::function<void(const std::string&)>;

  struct Session {
    std::string greeting;  ///< Sent at once.
    /// Gets all that has arrived, and returns false to wait for more.
    std::function<bool(std::string_view request, const Reply&)> serve;
  };
  /// Gives nothing to turn the client away.
  using Admit = std::function<std::optional<Session>(int socket)>;

  RequestServer(io::EventLoop& loop, UniqueFd listening, Admit admit);

 private:
  struct Client {
    explicit Client(io::EventLoop& loop) : deadline(loop) {}
    std::shared_ptr<io::Connection> connection;
    io::Timer deadline;
    Session session;
    std::string request;
    bool taken = false;
    bool replied = false;
  };

  void adopt(UniqueFd socket);
  void on_data(std::uint64_t id, std::string_view bytes);
  void on_closed(std::uint64_t id);
  void reply(std::uint64_t id, const std::string& text);

  io::EventLoop& loop_;
  Admit admit_;
  std::map<std::uint64_t, Client> clients_;
  std::uint64_t next_id_ = 0;
  io::Listener listener_;
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
