#pragma once

// What the back ends of one group share: who is in it, whether it has failed, and how long to wait.

#include <chrono>

#include "collectives/core/failure.hpp"

namespace ddp::detail {

/// How often a blocked rank looks up to see whether it should go on waiting.
inline constexpr Duration kTick = 50ms;

/// Notes that the group's ranks leave for each other, outside the back end that may have failed.
/// It works as far as it can: when it is out of reach, writes are lost and reads are empty. Thread-safe.
class NoteStore {
 public:
  virtual ~NoteStore() = default;
  virtual void append(const std::string& topic, const std::string& bytes) = 0;
  virtual std::string read(const std::string& topic) = 0;

  /// Each process has one note of what it has long been waiting for, which all groups share. It is empty otherwise.
  virtual void set_wait(const std::string& bytes) = 0;
  virtual std::string read_wait(int world_rank) = 0;
};

class GroupContext {
 public:
  RankTable rank_table;
  Health health;
  /// Null in a group of one.
  std::unique_ptr<NoteStore> note_store;
  bool check_calls = false;

  /// Makes it the group's failure, unless there is one already, and returns that. If the rank at fault was itself
  /// waiting in another group, the cause says for whom.
  Failure fail(Failure failure);

  /// Call when an operation has succeeded.
  void end_wait();

  /// Tells the others what this rank saw, hears what they saw, and returns the first cause, which becomes the
  /// group's failure. After a timeout this takes a moment, to let those who can answer do so.
  Failure settle(const Failure& seen, const Request& request);

  /// Whether another rank has posted a failure. However often it is called, it reads the notes twice a second.
  bool peer_has_failed();

 private:
  friend class WaitDeadline;
  void note_wait(const Request& request, const std::vector<int>& awaited);

  std::atomic<bool> wait_is_noted_{false};
  std::mutex settling_;
  bool posted_ = false;
  std::atomic<TimePoint> next_note_poll_{};
  std::atomic<Duration> warn_after_{10s};
};

/// The deadline of one wait.
class WaitDeadline {
 public:
  WaitDeadline(GroupContext& context, const Request& request) : context_(context), request_(request) {}

  Duration timeout() const { return request_.timeout; }
  Duration waited() const { return Clock::now() - start_; }

  /// Whether check() would throw or remark. For callers to whom the list of awaited ranks is costly.
  bool due() const {
    return context_.health.failed() || waited() >= std::min(request_.timeout, context_.warn_after_.load());
  }

  /// Throws the group's failure, or a timeout once the deadline has passed. Remarks on a long wait on stderr;
  /// each remark doubles the time to the next, so a job with slow phases gets only a few.
  /// `awaited` is empty if the back end cannot tell.
  void check(const std::vector<int>& awaited) const;

  /// The same, but it also gives up when another rank has.
  void check_with_peers(const std::vector<int>& awaited) const;

 private:
  GroupContext& context_;
  const Request& request_;
  TimePoint start_ = Clock::now();
};

/// One line on stderr.
void warn(const std::string& text);

}  // namespace ddp::detail
