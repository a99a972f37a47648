#pragma once

// The seam between a group and the code that moves its data. Back ends get requests that are already
// validated, and report trouble by throwing Failure.

#include "collectives/core/context.hpp"

namespace ddp::detail {

/// Calls block. One collective, and one message per peer and direction, may be in progress at a time,
/// each on any thread.
class HostBackend {
 public:
  virtual ~HostBackend() = default;

  virtual void collective(const Request& request) = 0;

  /// Either may be null. If both are given they proceed together, which needs can_pair().
  virtual void transfer(const Request* send, const Request* recv) = 0;
  virtual bool can_pair(int /*to*/, int /*from*/) const { return true; }

  /// Moves a whole message if that needs no wait, and otherwise nothing.
  virtual bool try_transfer(const Request&) { return false; }

  /// Whether that rank's process is known to have ended or left the group. Of each rank, at least one other knows that,
  /// and so does a rank that has asked to watch it. Neither call blocks, and any thread may make them.
  virtual bool is_gone(int rank) = 0;
  virtual void watch(int /*rank*/) {}

  /// The ranks of a node share failures in a place of their own, which needs no store. The device's back end
  /// reads and writes there too, so that a rank learns the first cause whichever of the two it waits on.
  virtual std::optional<Failure> shared_failure() { return std::nullopt; }
  virtual void share(const Failure&) {}
};

/// The end of an operation that runs in the background.
class Completion {
 public:
  virtual ~Completion() = default;
  virtual bool done() = 0;

  /// Throws the operation's public error.
  virtual void wait() = 0;
};

class DeviceBackend {
 public:
  virtual ~DeviceBackend() = default;

  /// Queues calls that proceed together, on one stream. The result must not be used after the back end is gone.
  virtual std::shared_ptr<Completion> start(std::span<const Request> requests) = 0;

  /// The process exits, perhaps without destroying this. Lets peers know if its part is done.
  virtual void leave() = 0;
};

/// A group of one, and messages from a rank to itself.
std::unique_ptr<HostBackend> make_local_backend(GroupContext& context);

}  // namespace ddp::detail
