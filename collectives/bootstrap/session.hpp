#pragma once

// A process's use of the job's store.

#include <mutex>

#include "collectives/core/context.hpp"
#include "ddp/store.hpp"

namespace ddp::detail {

/// The ports that a scheduler's step may use, where the user has named none. Another step may hold any of them, so rank
/// 0 takes the first that is free, and the others look for the store that has the step's name.
struct PortChoice {
  std::string step;
  std::vector<std::uint16_t> ports;
};

/// Thread-safe. Throws Failure, StoreError, and UsageError if the ranks disagree about the job.
class Session {
 public:
  /// Connects, after starting the store if this rank is its host.
  Session(const Rendezvous& rendezvous, std::optional<PortChoice> choice, const WaitDeadline& wait_deadline);

  ~Session() { leave(); }

  /// If this process hosts the store, keeps it up for a moment, until the others have left too. Acts once.
  void leave();

  /// Must come first. Rank 0 draws a new key prefix each time, because under torchrun the store still holds the
  /// keys of earlier attempts. `attempt` only makes the prefix readable. With `may_meet_old_store`, a store that closes
  /// is taken for that of the program before this one, whose rank 0 was still running.
  void agree_on_prefix(const std::string& attempt, bool may_meet_old_store, const WaitDeadline& wait_deadline);

  /// This end of the connection.
  const std::string& address() const { return address_; }

  // All keys below are within the session.
  void set(const std::string& key, const std::string& value);
  bool has(const std::string& key);

  /// The values, if all the keys exist within `slice`.
  std::optional<std::vector<std::string>> try_get(std::vector<std::string> keys, std::chrono::milliseconds slice);

  /// The notes of the group whose keys start with `path`. It must not outlive the session.
  std::unique_ptr<NoteStore> note_store(const std::string& path);

 private:
  class SessionNotes;

  void serve();
  bool serves_step(std::uint16_t port, std::chrono::milliseconds patience) const;
  std::uint16_t find_port(std::chrono::milliseconds patience) const;
  void connect(const WaitDeadline& wait_deadline);
  void welcome_others(const std::string& attempt, const WaitDeadline& wait_deadline);
  void await_welcome(const WaitDeadline& wait_deadline);
  bool try_wait(const std::vector<std::string>& keys, std::chrono::milliseconds slice);

  /// Runs `use` on the impatient connection, which is opened anew after a timeout and given up at any other error. Does
  /// nothing before the prefix is known.
  void use_side_connection(const auto& use);

  Rendezvous rendezvous_;
  std::optional<PortChoice> choice_;
  int rank_;
  int size_;
  std::unique_ptr<StoreServer> server_;
  std::string prefix_;
  std::string address_;
  std::mutex mutex_;
  std::optional<Store> store_;
  /// For failure reports, which must not wait long for a store that may be the very thing that failed.
  std::mutex side_mutex_;
  std::optional<Store> side_store_;
  bool store_was_silent_ = false;
  bool left_ = false;
};

}  // namespace ddp::detail
