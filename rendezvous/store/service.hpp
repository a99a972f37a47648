#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "base/io/connection.hpp"
#include "rendezvous/store/state.hpp"

namespace ddp::store {

inline constexpr std::size_t kDefaultMemoryLimit = std::size_t{4} << 30;

/// What a store has seen of its clients.
struct Activity {
  struct Wait {
    std::string client;  ///< "host:port".
    std::string key;
    TimePoint since;
  };

  std::optional<TimePoint> first_client_at;
  std::size_t clients = 0;  ///< Connected now.
  TimePoint last_change = TimePoint::min();
  std::vector<Wait> waits;
};

/// One store, served on the connections that it is given. Destroying it closes them all.
class Service : private Replies {
 public:
  /// `on_trouble` hears why a client was cut off, since the protocol cannot tell the client. It is
  /// called for the first few only, and must not destroy the service.
  ///
  /// `memory_limit` covers keys, values, queues, waits, unfinished requests and unsent replies. A client that
  /// would exceed it is cut off, and one that writes much at once a sixteenth earlier. Each client may always
  /// hold MemoryBudget::kSmall in buffers, so that a full store can still be read and emptied.
  Service(io::EventLoop& loop, std::function<void(const std::string&)> on_trouble,
          std::size_t memory_limit = kDefaultMemoryLimit);

  void adopt(UniqueFd socket);
  Activity activity() const;
  std::size_t clients() const { return clients_.size(); }
  /// As in activity(), without its pass over all clients.
  TimePoint last_change() const { return last_change_; }
  /// What counts against the limit now.
  std::size_t memory_used() const { return budget_.used(); }

 private:
  struct Client {
    explicit Client(MemoryBudget& budget) : in_parser(budget), in_connection(budget) {}
    std::size_t held() const { return in_parser.bytes() + in_connection.bytes(); }

    MemoryBudget::Charge in_parser;
    MemoryBudget::Charge in_connection;
    std::shared_ptr<io::Connection> connection;
    RequestParser parser;
    TimePoint waiting_since;
  };

  std::size_t serve(ClientId id, std::string_view bytes);
  void charge_buffers(Client& client, std::size_t held_before, std::size_t unread);
  void cut_off(ClientId id, int& times, std::string_view why);
  void drop(ClientId id);
  void send(ClientId id, std::string_view bytes) override;
  void send(ClientId id, SharedValue bytes) override;

  io::EventLoop& loop_;
  std::function<void(const std::string&)> on_trouble_;
  MemoryBudget budget_;
  State state_{*this, budget_};
  std::unordered_map<ClientId, Client> clients_;
  ClientId next_id_ = 0;
  ClientId serving_ = 0;
  int bad_requests_ = 0;
  int overflows_ = 0;  // Counted apart, so that a port scan cannot use up their reports.
  std::optional<TimePoint> first_client_at_;
  TimePoint last_change_ = TimePoint::min();
};

}  // namespace ddp::store
