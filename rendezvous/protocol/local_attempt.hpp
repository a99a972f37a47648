#pragma once

#include "rendezvous/protocol/messages.hpp"

namespace ddp::protocol {

/// One node's part in one attempt, from the order to start until it hears that the attempt is over. Pure.
struct LocalAttempt {
  enum class State {
    awaiting_lease,  ///< No worker has been started yet.
    running,
    paused,          ///< The lease has run out, but the attempt may yet turn out to stand.
    paused_to_stop,  ///< They are to stop, and wait a moment for a lease on which they could save.
    stopping,        ///< The workers have their grace period.
    killing,
    done,  ///< No worker is left.
  };
  enum class Event { lease_granted, lease_ran_out, worker_failed, stop_wanted, kill_wanted, workers_ended };
  /// What must be done to the workers. `skip` stands for reporting that they were never started.
  enum class Effect { none, launch, renew, pause, resume, hold_stop, resume_and_stop, stop, kill, skip };

  /// The only way in which the state changes.
  Effect on(Event event);

  bool has_workers() const { return state != State::awaiting_lease && state != State::done; }
  bool is_paused() const { return state == State::paused || state == State::paused_to_stop; }
  bool has_succeeded() const { return done && done->outcome.success(); }
  /// Whether nothing that this node knows of keeps the attempt from succeeding.
  bool is_healthy() const { return !over && (state <= State::paused || has_succeeded()); }

  Assignment assignment;
  std::string term;  ///< Of the coordinator that started it.
  State state = State::awaiting_lease;
  std::vector<Message> complaints;  ///< Each Failing and Abort, to be repeated on a new link.
  Stop held_stop;
  TimePoint stop_held_until = kNever;
  std::optional<Done> done;
  std::optional<AttemptOver> over;  ///< It has no future, and is forgotten once the workers have ended.
};

}  // namespace ddp::protocol
