#pragma once

// NCCL may never notice that a peer has died, so the host's back end is asked. But a peer may well finish its part and
// exit while this rank's part still runs. Its farewell, which counts its operations, tells that from a loss.

#include <map>

#include "collectives/core/backend.hpp"

namespace ddp::detail {

/// For one thread at a time.
class LostPeers {
 public:
  /// Operations that are matched in order: all the collectives, or the messages from one rank to another.
  using Series = std::pair<int, int>;
  /// An operation's number within each series that it belongs to.
  using Numbers = std::map<Series, std::uint64_t>;

  /// `host` is null in a group of one.
  LostPeers(GroupContext& context, HostBackend* host) : context_(context), host_(host) {}

  /// Counts the requests as started.
  Numbers number(std::span<const Request> requests);

  /// The ranks at the other end of an operation that has only messages. Otherwise none.
  std::vector<int> partners(const Numbers& numbers) const;

  /// A peer that has gone without doing its part of the operation.
  std::optional<Failure> find(const Numbers& numbers, Kind kind);

  /// When all this rank's operations have finished.
  void say_farewell();

 private:
  std::vector<int> peers_of(const Numbers& numbers) const;

  GroupContext& context_;
  HostBackend* host_;
  Numbers started_;
  std::map<int, std::string> farewells_;
};

}  // namespace ddp::detail
