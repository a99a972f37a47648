#pragma once

#include "rendezvous/protocol/messages.hpp"
#include "rendezvous/protocol/tally.hpp"

namespace ddp::protocol {

/// A coordinator's right to act, which keeps two groups of one job from running at once.
///
/// It lasts while a majority of every configuration that may be in force supports this coordinator, and no lease
/// outlasts it. Any two majorities share a node, and that node backs a successor only when its promise has run out or
/// the coordinator is dead. In the first case all old leases are over; in the second the successor waits until they
/// are, or until every member is here or dead.
class Quorum {
 public:
  Quorum(std::string identity, bool standalone, TimePoint now)
      : identity_(std::move(identity)), standalone_(standalone), created_(now) {}

  /// Returns whether the node told of a configuration or stage that was not known. One that is here already keeps its
  /// support.
  bool admit(NodeId id, const Join& join, TimePoint now);
  void support(NodeId id, TimePoint until);
  /// `is_dead` also says that it never backed a later coordinator, which holds since it would have said Detach first.
  void remove(NodeId id, bool is_dead);
  /// Takes in the contacts that this node has found gone.
  void note_deaths(const Configuration& as_held);

  /// Records a stage of this coordinator's own configuration.
  void record(const Configuration& configuration, const std::map<NodeId, int>& votes);

  const ConfigurationLog& configurations() const { return configurations_; }
  TimePoint lasts_until() const;
  /// From when no worker of an earlier coordinator can be alive, and latecomers have had a moment.
  TimePoint clear_from() const;
  /// Whether a node that joins now has been cut off, and not merely slower to notice the predecessor's silence.
  bool is_late(TimePoint now) const;
  bool votes(NodeId id) const;
  bool misses_nobody() const;
  /// Whether no configuration can have been enacted after the last that is known.
  bool knows_last_configuration() const { return knows_last_configuration_; }

  /// The voters whose support lasts.
  std::set<NodeId> supporters(TimePoint now) const;
  /// Of the configuration with the least support.
  int members() const;

 private:
  struct Supporter {
    std::string identity;
    std::vector<Configuration> votes;  // Only their names and own_votes.
    TimePoint until;
  };
  struct Count {
    Configuration configuration;
    Tally tally;
  };

  bool binds(const Configuration& configuration) const;
  void update_counts();
  static void enter(Count& count, NodeId id, const Supporter& supporter);

  std::string identity_;
  bool standalone_;
  TimePoint created_;
  ConfigurationLog configurations_;
  std::map<NodeId, Supporter> supporters_;
  std::vector<Count> counts_;
  TimePoint old_leases_end_ = TimePoint::min();
  TimePoint endpoints_leases_end_ = kNever;  // Without elections, any one node's word bounds them all.
  bool knows_last_configuration_ = false;
};

}  // namespace ddp::protocol
