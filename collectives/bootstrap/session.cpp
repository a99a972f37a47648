#include "collectives/bootstrap/session.hpp"

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/net/address.hpp"
#include "base/text.hpp"

namespace ddp::detail {
namespace {

/// Covers the keys, the records and the layout of shared memory. Raise it with any change to them.
constexpr int kProtocolVersion = 2;

constexpr auto kSideTimeout = 3s;
constexpr auto kLinger = 2s;
constexpr auto kLongestSlice = 250ms;
constexpr auto kLongestProbe = 500ms;

std::string hello_key(int rank) { return fmt::format("ddp/hello/{}", rank); }
std::string step_key(const std::string& step) { return "ddp/step/" + step; }
std::string welcome_key(const std::string& nonce) { return "ddp/welcome/" + nonce; }

/// Only a loopback address is sure to mean that no other machine will come: a host's own name may resolve to one.
std::string address_to_serve(const std::string& host) {
  if (host == "localhost") return "127.0.0.1";
  const auto address = net::Address::parse(host);
  return address && address->is_loopback() ? host : "";
}

std::vector<std::string> keys_of(const std::vector<int>& ranks, const auto& key_of) {
  std::vector<std::string> keys(ranks.size());
  std::transform(ranks.begin(), ranks.end(), keys.begin(), key_of);
  return keys;
}

}  // namespace

void Session::use_side_connection(const auto& use) {
  const std::lock_guard lock(side_mutex_);
  if (prefix_.empty()) return;
  try {
    if (store_was_silent_) {
      store_was_silent_ = false;
      side_store_.emplace(rendezvous_.host, rendezvous_.port, StoreOptions{.timeout = kSideTimeout});
    }
    if (side_store_) use(*side_store_);
  } catch (const StoreTimeout&) {
    store_was_silent_ = true;
  } catch (const StoreError&) {
    side_store_.reset();
  }
}

class Session::SessionNotes final : public NoteStore {
 public:
  SessionNotes(Session& session, std::string path) : session_(session), path_(std::move(path)) {}

  void append(const std::string& topic, const std::string& bytes) override {
    session_.use_side_connection([&](Store& store) {
      store.append(key(topic), bytes);
      store.check({});  // The answer proves that the write is in, before this rank hangs up on its peers.
    });
  }

  std::string read(const std::string& topic) override { return value_of(key(topic)); }

  void set_wait(const std::string& bytes) override {
    session_.use_side_connection([&](Store& store) { store.set(wait_key(session_.rank_), bytes); });
  }

  std::string read_wait(int world_rank) override { return value_of(wait_key(world_rank)); }

 private:
  std::string key(const std::string& topic) const { return session_.prefix_ + path_ + topic; }
  std::string wait_key(int rank) const { return fmt::format("{}{}{}", store::kWaitNotePrefix, session_.prefix_, rank); }

  std::string value_of(const std::string& full_key) {
    std::string bytes;
    session_.use_side_connection([&](Store& store) {
      if (store.check({full_key})) bytes = store.get(full_key);
    });
    return bytes;
  }

  Session& session_;
  std::string path_;
};

Session::Session(const Rendezvous& rendezvous, std::optional<PortChoice> choice, const WaitDeadline& wait_deadline)
    : rendezvous_(rendezvous), choice_(std::move(choice)), rank_(rendezvous.rank), size_(rendezvous.size) {
  if (rendezvous.rank == 0 && rendezvous.rank_0_hosts) serve();
  connect(wait_deadline);
  if (server_ && choice_) store_->set(step_key(choice_->step), "");
}

void Session::serve() {
  std::string problem;
  for (const auto port : choice_ ? choice_->ports : std::vector{rendezvous_.port}) {
    try {
      server_ = std::make_unique<StoreServer>(address_to_serve(rendezvous_.host), port);
      rendezvous_.port = port;
      return;
    } catch (const StoreError& error) {
      problem = error.what();
    }
    // The other ranks would take that store for this one.
    if (choice_ && serves_step(port, kLongestProbe))
      throw Failure::own("another program of this step is running; give each its own MASTER_PORT");
  }
  throw Failure::own(fmt::format("{}; choose another port (MASTER_PORT)", problem));
}

bool Session::serves_step(std::uint16_t port, std::chrono::milliseconds patience) const try {
  return Store(rendezvous_.host, port, {.timeout = patience}).check({step_key(choice_->step)});
} catch (const StoreError&) {
  return false;
}

std::uint16_t Session::find_port(std::chrono::milliseconds patience) const {
  std::vector<std::string> tried;
  for (const auto port : choice_->ports) {
    tried.push_back(std::to_string(port));
    if (serves_step(port, patience)) return port;
  }
  throw StoreError(
      fmt::format("this step has no store on {} at any of the ports {}", rendezvous_.host, join(tried, ", ")));
}

void Session::agree_on_prefix(const std::string& attempt, bool may_meet_old_store, const WaitDeadline& wait_deadline) {
  if (rank_ == 0) return welcome_others(attempt, wait_deadline);
  while (true) {
    try {
      return await_welcome(wait_deadline);
    } catch (const StoreError&) {
      if (!may_meet_old_store) throw;
    }
    wait_deadline.check({0});
    std::this_thread::sleep_for(kTick);
    side_store_.reset();
    connect(wait_deadline);
  }
}

void Session::leave() {
  if (left_) return;
  left_ = true;
  if (store_was_silent_) return;
  use_side_connection([&](Store& store) {
    if (store.add(prefix_ + "left", 1) == size_) store.set(prefix_ + "all_left", "");
    if (server_) store.wait({prefix_ + "all_left"}, kLinger);
  });
}

void Session::connect(const WaitDeadline& wait_deadline) {
  for (auto patience = 20ms; !side_store_; patience = std::min(patience * 3 / 2, kLongestProbe)) {
    try {
      if (choice_ && !server_) rendezvous_.port = find_port(patience);
      side_store_.emplace(rendezvous_.host, rendezvous_.port, StoreOptions{.timeout = kSideTimeout});
    } catch (const StoreError& error) {
      try {
        wait_deadline.check(rendezvous_.rank_0_hosts ? std::vector{0} : std::vector<int>{});
      } catch (Failure& failure) {
        failure.cause = fmt::format(
            "gave up after {}: {}; check the address (MASTER_ADDR, MASTER_PORT) and that {} has started",
            format_duration(wait_deadline.waited()), error.what(), rendezvous_.rank_0_hosts ? "rank 0" : "the store");
        throw;
      }
      std::this_thread::sleep_for(kTick);
    }
  }
  // A store that pauses is borne for as long as a peer that does.
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(wait_deadline.timeout());
  store_.emplace(rendezvous_.host, rendezvous_.port, StoreOptions{.timeout = timeout, .cancel_timeout = timeout});
  address_ = store_->local_address();
}

// Each rank leaves a fresh nonce under a fixed key, and rank 0 answers under that nonce. What rank 0 reads may be
// an earlier attempt's, so it answers again and again until the rank confirms under the new prefix.
void Session::welcome_others(const std::string& attempt, const WaitDeadline& wait_deadline) {
  prefix_ = fmt::format("ddp/attempt_{}/{}/", attempt, random_name(32));
  const auto welcome = Writer().value(kProtocolVersion).value(size_).text(prefix_).bytes();
  const auto joined_key = [&](int rank) { return fmt::format("{}joined/{}", prefix_, rank); };

  std::vector<int> missing(static_cast<std::size_t>(size_ - 1));
  std::iota(missing.begin(), missing.end(), 1);
  for (auto slice = 20ms; !missing.empty(); slice = std::min(2 * slice, kLongestSlice)) {
    auto hellos = keys_of(missing, hello_key);
    if (!try_wait(hellos, slice)) std::erase_if(hellos, [&](const auto& key) { return !store_->check({key}); });
    for (const auto& nonce : store_->multi_get(hellos)) store_->set(welcome_key(nonce), welcome);
    if (hellos.size() == missing.size() && try_wait(keys_of(missing, joined_key), slice)) return;
    std::erase_if(missing, [&](int rank) { return store_->check({joined_key(rank)}); });
    if (!missing.empty()) wait_deadline.check(missing);
  }
}

void Session::await_welcome(const WaitDeadline& wait_deadline) {
  const auto nonce = random_name(32);
  store_->set(hello_key(rank_), nonce);
  while (!try_wait({welcome_key(nonce)}, kLongestSlice)) wait_deadline.check({0});
  const auto welcome = store_->get(welcome_key(nonce));
  Reader reader(welcome);
  if (reader.value<int>() != kProtocolVersion) {
    throw UsageError(fmt::format("init: rank 0 and rank {} were built with different versions of ddp; rebuild", rank_));
  }
  if (const int size = reader.value<int>(); size != size_) {
    throw UsageError(
        fmt::format("init: the world size is {} on rank 0 but {} on rank {}; give all ranks the same WORLD_SIZE", size,
                    size_, rank_));
  }
  prefix_ = reader.text();
  set(fmt::format("joined/{}", rank_), "");
}

bool Session::try_wait(const std::vector<std::string>& keys, std::chrono::milliseconds slice) {
  try {
    store_->wait(keys, slice);
    return true;
  } catch (const StoreTimeout&) {
    return false;  // If the server was silent, the next call says that the connection broke.
  }
}

void Session::set(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  store_->set(prefix_ + key, value);
}

bool Session::has(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return store_->check({prefix_ + key});
}

std::optional<std::vector<std::string>> Session::try_get(std::vector<std::string> keys,
                                                         std::chrono::milliseconds slice) {
  for (auto& key : keys) key.insert(0, prefix_);
  const std::lock_guard lock(mutex_);
  if (!try_wait(keys, slice)) return std::nullopt;
  return store_->multi_get(keys);
}

std::unique_ptr<NoteStore> Session::note_store(const std::string& path) {
  return std::make_unique<SessionNotes>(*this, path);
}

}  // namespace ddp::detail
