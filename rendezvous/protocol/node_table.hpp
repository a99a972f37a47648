#pragma once

#include <map>
#include <set>

#include "rendezvous/protocol/fault_history.hpp"
#include "rendezvous/protocol/messages.hpp"
#include "rendezvous/protocol/workload.hpp"

namespace ddp::protocol {

/// The nodes that have joined: who they are, how they are reached, when they were last heard, and which may run
/// workers.
class NodeTable {
 public:
  explicit NodeTable(JobRules rules) : rules_(std::move(rules)) {}

  /// Why this node can never join, if there is a reason.
  std::optional<Refusal> objection(const Join& join, TimePoint now) const;
  const Workloads& workloads() const { return workloads_; }
  void add(NodeId id, NodeInfo info, TimePoint now);
  void remove(NodeId id);

  /// Whether a later Join of that node has come already.
  bool is_stale(NodeId id, const Join& join) const { return join.number <= nodes_.at(id).join_number; }
  /// From now on the node is reached on the link that this Join came by.
  void attach(NodeId id, LinkId link, const Join& join, TimePoint now);
  void detach(NodeId id);
  std::optional<LinkId> link_of(NodeId id) const { return nodes_.at(id).link; }
  std::optional<NodeId> on_link(LinkId link) const;

  bool contains(NodeId id) const { return nodes_.contains(id); }
  const NodeInfo& info(NodeId id) const { return nodes_.at(id).info; }
  std::size_t size() const { return nodes_.size(); }
  std::vector<NodeId> all() const;
  std::optional<NodeId> find(const std::string& identity) const;

  /// Those that are neither leaving nor barred, oldest first.
  const std::set<NodeId>& available() const { return available_; }
  void mark_leaving(NodeId id);

  /// Holds a lost attempt against the node's machine. Returns until when that bars it; see FaultHistory.
  TimePoint add_fault(NodeId id, int attempt, TimePoint now);
  TimePoint barred_until(NodeId id) const { return nodes_.at(id).barred_until; }

  /// Notes a sign of life.
  void hear(NodeId id, std::optional<TimePoint> ping_sent, TimePoint now);
  /// Grants a lease from the last sign of life, which ends before `limit`. One that is granted is never cut short.
  Pong grant(NodeId id, TimePoint limit, TimePoint now);
  /// When the last lease ends that any node was granted.
  TimePoint leases_end() const { return leases_end_; }

  /// The silent nodes whose leases are over, and since when. Only these may be given up.
  const std::map<NodeId, TimePoint>& lapsed() const { return lapsed_; }
  /// A node that has missed a ping may be about to lapse too, so nothing is built on it.
  bool is_responsive(NodeId id) const { return !unresponsive_.contains(id); }
  /// How many of the available nodes are.
  int responsive() const;
  Duration silence_of(NodeId id, TimePoint now) const { return now - nodes_.at(id).silent_since; }
  /// Takes this process's own suspension out of every node's silence.
  void excuse(Duration suspension);

  /// Lifts the bars and notes the leases that have run out. Returns the nodes whose silence has just reached the
  /// keep-alive time.
  std::vector<NodeId> advance(TimePoint now);
  TimePoint next_deadline() const;

  /// "1 of 2 nodes (here: node01; missing: node02)".
  std::string describe_attendance() const;
  std::string names(const std::set<NodeId>& ids) const;

 private:
  struct Node {
    NodeInfo info;
    std::optional<LinkId> link;
    int join_number = -1;
    TimePoint last_heard;
    TimePoint silent_since;  // The same, but for suspensions.
    std::optional<TimePoint> ping_sent;
    TimePoint lease_end;
    TimePoint next_check = kNever;
    TimePoint barred_until = TimePoint::min();
  };
  using Schedule = std::set<std::pair<TimePoint, NodeId>>;

  void check_at(NodeId id, TimePoint when);
  void apply_bar(NodeId id, TimePoint now);
  std::string missing() const;

  JobRules rules_;
  FaultHistory faults_;
  Workloads workloads_;
  std::map<NodeId, Node> nodes_;
  std::map<NodeId, NodeId> by_link_;
  std::set<NodeId> unresponsive_;
  std::map<NodeId, TimePoint> lapsed_;
  std::map<std::string, NodeId> by_identity_;
  std::multimap<int, NodeId> by_node_rank_;
  std::set<NodeId> available_;
  mutable std::pair<std::size_t, std::string> missing_;  // Kept for as long as a large job has that many here.
  Schedule checks_;
  Schedule bars_;
  TimePoint leases_end_ = TimePoint::min();
};

}  // namespace ddp::protocol
