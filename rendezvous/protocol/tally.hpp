#pragma once

#include <map>
#include <set>

#include "rendezvous/protocol/job.hpp"

namespace ddp::protocol {

/// Counts the votes of one configuration's members. Each supports the coordinator until some time, and promises to
/// help no other until then. Every call costs O(log N), since each ping makes one.
class Tally {
 public:
  explicit Tally(int total_votes) : total_(total_votes) {}

  void add(NodeId id, const std::string& identity, int votes, TimePoint until);
  /// Does nothing for a node without votes here.
  void support(NodeId id, TimePoint until);
  void remove(NodeId id, bool is_dead);
  /// The dead vote for nobody, so a majority of the others is enough. One that is still here is left until it is
  /// removed, or its votes would count twice.
  void mark_dead(const std::string& identity, int votes);

  /// Until when a majority's support lasts. TimePoint::min() if none is here.
  TimePoint majority_until() const {
    return is_majority(strongest_votes_) ? strongest_.begin()->first : TimePoint::min();
  }
  bool has(NodeId id) const { return voters_.contains(id); }
  /// Of members that are neither here nor dead.
  int missing_votes() const { return total_ - dead_votes_ - present_votes_; }

 private:
  struct Voter {
    std::string identity;
    int votes;
    TimePoint until;
  };
  using Ranked = std::set<std::pair<TimePoint, NodeId>>;

  bool is_majority(int votes) const { return votes > 0 && 2 * votes > total_ - dead_votes_; }
  void unrank(NodeId id);
  void rank(NodeId id);
  void balance();

  int total_;
  std::map<NodeId, Voter> voters_;
  std::set<std::string> present_;
  std::map<std::string, int> dead_;
  int present_votes_ = 0;
  int dead_votes_ = 0;
  Ranked strongest_;  // The fewest that make a majority, among those whose support lasts longest.
  Ranked others_;
  int strongest_votes_ = 0;
};

}  // namespace ddp::protocol
