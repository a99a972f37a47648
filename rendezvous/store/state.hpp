#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "rendezvous/store/memory_budget.hpp"
#include "rendezvous/store/request_parser.hpp"

namespace ddp::store {

using ClientId = std::uint64_t;

/// Stored values are shared with replies in flight, so that a slow reader costs no copy.
using SharedValue = std::shared_ptr<const std::string>;

/// Where State puts reply bytes. It must not call back into the State.
class Replies {
 public:
  virtual ~Replies() = default;
  virtual void send(ClientId client, std::string_view bytes) = 0;
  virtual void send(ClientId client, SharedValue bytes) = 0;
};

/// The store's keys, queues and waiters: requests in, reply bytes out, and no I/O.
class State {
 public:
  /// A value counts against `budget` until the last reply that shares it is gone, so the budget must outlive those.
  State(Replies& replies, MemoryBudget& budget) : replies_(replies), budget_(budget), keys_(budget) {}

  /// May also answer other clients, whose waits the request ends. Throws ProtocolError, which may be
  /// StoreFull, changing nothing.
  void apply(ClientId client, Request request);

  /// Drops the client's pending wait, if it has one.
  void forget(ClientId client);

  /// Counts changes to the contents. Reads do not count, nor does adding 0, which is how clients poll a counter, nor a
  /// note under kWaitNotePrefix.
  std::uint64_t changes() const { return changes_; }

  bool is_waiting(ClientId client) const { return awaited_.contains(client); }
  /// One of the keys that a waiting client lacks.
  const std::string& awaited_key(ClientId client) const { return awaited_.at(client).begin()->first; }

 private:
  using Line = std::list<ClientId>;  // The clients that wait for one key, oldest first.

  struct Value {
    Value(MemoryBudget& budget, std::string text) : bytes(std::move(text)), charge(budget, cost_of(bytes)) {}
    std::string bytes;
    MemoryBudget::Charge charge;
  };
  using ValuePtr = std::shared_ptr<Value>;

  void charge_key(std::size_t cost) { keys_.set(keys_.bytes() + cost); }
  void refund_key(std::size_t cost) { keys_.set(keys_.bytes() - cost); }
  bool present(const std::string& key) const;
  void put(const std::string& key, std::string value, std::size_t further_cost = 0);
  void append(const std::string& key, const std::string& suffix);
  bool erase(const std::string& key);
  std::int64_t sum(const std::string& key, std::int64_t delta) const;
  void compare_set(ClientId client, Request& request);
  void get(ClientId client, const std::string& key);
  void list_keys(ClientId client);
  void queue_push(const std::string& key, std::string value);
  void queue_pop(ClientId client, const std::string& key);
  std::int64_t queue_length(const std::string& key) const;
  void barrier(ClientId client, const std::string& key, std::int64_t size);
  void wait_for(ClientId client, const std::vector<std::string>& missing);
  bool wake_oldest(const std::string& key);
  void wake_all(const std::string& key);
  void send_string(ClientId client, const ValuePtr& value);

  Replies& replies_;
  MemoryBudget& budget_;
  MemoryBudget::Charge keys_;  // Those of values, queues and waits.
  std::uint64_t changes_ = 0;
  std::unordered_map<std::string, ValuePtr> values_;
  std::unordered_map<std::string, std::list<ValuePtr>> queues_;  // Never holds an empty queue.
  std::unordered_map<std::string, Line> lines_;                  // Never holds an empty line.
  std::unordered_map<ClientId, std::unordered_map<std::string, Line::iterator>> awaited_;
};

}  // namespace ddp::store
