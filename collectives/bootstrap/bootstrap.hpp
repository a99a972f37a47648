#pragma once

#include "collectives/bootstrap/session.hpp"
#include "collectives/core/backend.hpp"

namespace ddp::detail {

/// The ranks of one group exchanging set-up data through the store, under keys of that group's own.
/// Each topic serves once. Throws Failure and StoreError.
class Bootstrap {
 public:
  /// `session` is null for a group of one. `host`, if not null, can tell of ranks that have ended, and
  /// `ranks_in_host` gives its numbers for the group's ranks.
  Bootstrap(Session* session, std::string path, GroupContext& context, const Request& request,
            HostBackend* host = nullptr, std::vector<int> ranks_in_host = {});

  std::vector<std::string> all_gather(const std::string& topic, const std::string& value);

  /// Returns the root's value. Only the ranks that want it need call.
  std::string broadcast(const std::string& topic, const std::string& value, int root = 0);

  /// For set-up that waits outside the store: throws if an awaited rank has gone or time is up.
  void check(const WaitDeadline& wait_deadline, const std::vector<int>& awaited) const;

  /// The same where it cannot be told which ranks are awaited.
  void check_all(const WaitDeadline& wait_deadline) const;

  /// The call on whose behalf the ranks meet.
  const Request& request() const { return request_; }

 private:
  bool is_gone(int rank) const;
  void check_alive(int rank) const;
  /// The values of the ranks from `first` up to `end`.
  std::vector<std::string> collect(const std::string& topic, const std::string& value, int first, int end);

  Session* session_;
  std::string path_;
  GroupContext& context_;
  const Request& request_;
  HostBackend* host_;
  std::vector<int> ranks_in_host_;
};

}  // namespace ddp::detail
