#pragma once

#include <map>
#include <stdexcept>

#include "rendezvous/protocol/messages.hpp"

namespace ddp::test {

class BrokenPromise : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Watches what the workers of a simulated job do, from outside, and throws BrokenPromise at the first fault.
///
/// Each run of the job is judged alone. Launchers that start afresh where no word of an earlier run can reach
/// them begin another, which is the limit that the manual gives.
class Referee {
 public:
  explicit Referee(const protocol::JobRules& rules)
      : max_restarts_(rules.max_restarts), has_fixed_ranks_(!rules.elective) {}

  static void require(bool holds, const char* otherwise) {
    if (!holds) throw BrokenPromise(otherwise);
  }

  void started(const protocol::NodeInfo& node, const protocol::ConfigurationLog& configurations,
               const protocol::Assignment& part);
  /// Its workers have ended or are paused.
  void stopped(const std::string& node);
  void resumed(const std::string& node);
  void attempt_over(const std::string& node, const protocol::AttemptOver& over);
  void told_verdict(const protocol::ConfigurationLog& configurations, const protocol::Verdict& verdict);
  /// For majority_is_among().
  void holds(const std::string& node, const protocol::ConfigurationLog& configurations);

  /// Whether these nodes are a majority of every configuration that may be in force.
  bool majority_is_among(const std::set<std::string>& nodes) const;
  /// Whether one of them votes in all of those.
  bool voter_is_among(const std::set<std::string>& nodes) const;
  std::size_t runs() const { return runs_.size(); }
  std::size_t groups() const { return groups_.size(); }
  /// Groups go by their stores' ports, which rise.
  std::uint16_t last_group() const { return groups_.rbegin()->first; }
  int size_of(std::uint16_t group) const { return groups_.at(group).first.node_count; }
  std::size_t coordinators() const { return authors_.size(); }

 private:
  struct Run {
    std::map<std::string, protocol::Assignment> live;  // By node.
    std::uint16_t last_group = 0;
    protocol::Assignment last{.attempt = -1};
    std::optional<protocol::Verdict> verdict;
  };
  struct Group {
    protocol::Assignment first;
    std::map<int, std::pair<int, int>> ranks;  // From and to, by node rank.
  };
  struct NodeRecord {
    std::string run;
    int restarts = 0;
    protocol::Assignment part;
  };

  void check_alone(const Run& run, const protocol::Assignment& part) const;
  void check_ranks(const protocol::NodeInfo& node, const protocol::Assignment& part);
  const protocol::Configuration* vote_of(const std::string& node, const protocol::Configuration& configuration) const;

  int max_restarts_;
  bool has_fixed_ranks_;
  std::map<std::string, Run> runs_;
  std::map<std::uint16_t, Group> groups_;  // By store, which is each group's own.
  std::map<std::string, NodeRecord> nodes_;
  std::set<std::string> authors_;
  protocol::ConfigurationLog in_force_;
  std::map<std::string, const protocol::ConfigurationLog*> held_;
};

}  // namespace ddp::test
