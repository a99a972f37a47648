#pragma once

#include "rendezvous/protocol/node_table.hpp"
#include "rendezvous/protocol/quorum.hpp"
#include "rendezvous/protocol/restart_policy.hpp"
#include "rendezvous/protocol/succession.hpp"

namespace ddp::protocol {

struct Envelope {
  LinkId link;
  Message message;
};

struct CoordinatorSettings {
  JobRules rules;
  std::string identity;  ///< Unique to this coordinator, also among those of one process.
  bool standalone = false;
  /// An older run of the job may call until then, so only the most nodes, all of them new, may start sooner.
  TimePoint hears_from_past_by = TimePoint::min();
};

enum class Phase { gathering, voting, opening_store, running, stopping, ended };

/// What is known of the attempt in progress.
struct Round {
  std::set<NodeId> members;
  std::set<NodeId> busy;                // Have not reported Done.
  std::set<NodeId> finished;            // All their workers succeeded.
  std::vector<Assignment> assignments;  // By node rank.
  int configuration = 0;                // The number of the one that started it.
  TimePoint started;
  TimePoint last_done = TimePoint::min();
  Outcome outcome;
  TimePoint failed_at;
  NodeId failed_on = 0;
  std::string change;       // Why the membership changes, if it does.
  bool incomplete = false;  // A node was lost before it was done.
  bool stopped_by_failure = false;
  bool resuming = false;  // It began under an earlier coordinator, and not all its nodes are back.
  Stop stop;
  std::map<NodeId, Verdict> leavers;  // With what each is told when it may go.
};

/// What all parts of a Coordinator know about the job, and how they talk to its nodes.
struct JobState : CoordinatorSettings {
  /// Where a node was in the last attempt that it had a part in.
  struct Place {
    int attempt;
    int node_rank;
  };

  const ConfigurationLog& configurations() const { return quorum.configurations(); }
  bool keeps_configurations() const { return rules.max_nodes > 1; }
  bool is_elective() const { return keeps_configurations() && rules.allows_successor() && !standalone; }
  /// Without elections a new group needs the endpoint's host and every rank, unless `serve` coordinates.
  bool is_leased() const { return standalone ? rules.replaceable : is_elective(); }
  bool has_majority() const { return now < quorum.lasts_until(); }
  TimePoint in_charge_until() const;
  bool is_in_charge(TimePoint when) const { return when < in_charge_until(); }
  bool needs_news(TimePoint when) const { return !is_in_charge(when) || when < quorum.clear_from(); }
  bool is_deserted() const { return nodes.lapsed().size() == nodes.size(); }
  bool attempt_live() const { return phase == Phase::running || phase == Phase::stopping; }
  bool attempt_stands() const;
  bool can_hand_over() const;
  /// The earliest of these times that is still to come, or kNever.
  TimePoint first_ahead(std::initializer_list<TimePoint> times) const;

  void send(NodeId to, Message message);
  void tell_host(Notice notice);
  void grant(NodeId id);
  void dismiss(NodeId id, Verdict dismissal);
  void dismiss_leavers();
  void retire(Verdict hosts_verdict);

  TimePoint now;
  NodeTable nodes{rules};
  Quorum quorum{identity, standalone, now};
  Succession succession{identity};
  RestartPolicy restarts{rules.max_restarts, rules.max_restart_delay};
  Phase phase = Phase::gathering;
  int attempt = 0;
  Round round;
  std::optional<NodeId> host;
  std::vector<NodeId> group;  ///< In rank order. Between attempts, the last group.
  std::map<NodeId, Place> places;
  std::map<NodeId, Verdict> dismissed;  ///< Told to go. They keep their lease and their votes until they have gone.
  std::map<NodeId, int> holders;        ///< Still in an attempt other than the one in progress, with its number.
  std::set<NodeId> reported_silent;
  std::optional<Verdict> hand_over;         ///< The host leaves, with this, once the others can do without it.
  std::optional<Verdict> verdict;           ///< Once set, the job ends with the attempt.
  std::optional<Verdict> held;              ///< It ends with this at `not_before`, unless it is started again.
  TimePoint not_before = TimePoint::min();  ///< The earliest start of the next attempt.
  std::vector<Envelope> outbox;
};

}  // namespace ddp::protocol
