#pragma once

#include <utility>

#include "rendezvous/protocol/ballot.hpp"
#include "rendezvous/protocol/node_table.hpp"
#include "rendezvous/protocol/quorum.hpp"
#include "rendezvous/protocol/restart_policy.hpp"
#include "rendezvous/protocol/succession.hpp"
#include "rendezvous/protocol/suspension.hpp"

namespace ddp::protocol {

/// Decides, for one job, who runs, with which ranks, and what follows each attempt. It does no I/O and
/// reads no clock: messages and time go in, messages come out.
///
/// A round is: gather nodes, enact a Configuration for them, have node rank 0 open a store, start, and (on a failure or
/// a change of membership) stop. No group starts until every node of the one before is done or past its lease. A
/// coordinator begins with no state, and takes over what the nodes that join tell of the job's past.
///
/// A node stays a member when its link breaks, and is told again what it may have missed when it joins on a new one.
class Coordinator {
 public:
  struct Envelope {
    LinkId link;
    Message message;
  };

  struct Settings {
    JobRules rules;
    std::string identity;  ///< Unique to this coordinator, also among those of one process.
    bool standalone = false;
    /// An older run of the job may call until then, so only the most nodes, all of them new, may start sooner.
    TimePoint hears_from_past_by = TimePoint::min();
  };

  Coordinator(Settings settings, TimePoint now);

  /// Messages that are out of place are ignored.
  void receive(LinkId link, const Message& message, TimePoint now);
  void disconnected(LinkId link, LinkEnd how, TimePoint now);
  /// Takes in what the node in this process has since found out about who is gone.
  void note_deaths(const ConfigurationLog& configurations, TimePoint now);
  /// Kills the workers, so that they save nothing, and ends the job.
  void abandon(Verdict verdict, TimePoint now);

  /// To be called at next_deadline(); more often does no harm.
  void advance(TimePoint now);
  TimePoint next_deadline() const;

  /// Nothing follows a Refusal, Detach, Dropped or End on the same connection.
  std::vector<Envelope> take_outbox() { return std::exchange(outbox_, {}); }

  const ConfigurationLog& configurations() const { return quorum_.configurations(); }
  const std::string& term() const { return identity_; }
  /// Whether it has a majority, and no predecessor to wait for.
  bool is_in_charge(TimePoint now) const { return now < in_charge_until(); }
  /// Whether it could do more if it knew of other coordinators, or of members' deaths.
  bool needs_news(TimePoint now) const { return !is_in_charge(now) || now < quorum_.clear_from(); }
  /// Grows with the latest configuration that it knows, and is higher for that configuration's author, whose attempt
  /// may stand.
  int seniority() const;
  /// Whether its nodes may be sent to another, as nothing rests on their promises.
  bool may_step_down(TimePoint now) const;
  bool attempt_live() const { return phase_ == Phase::running || phase_ == Phase::stopping; }
  bool has_nodes() const { return nodes_.size() > 0; }
  /// Whether every node is silent and past its lease.
  bool is_deserted() const { return nodes_.lapsed().size() == nodes_.size(); }
  bool has_ended() const { return phase_ == Phase::ended; }
  /// Once it has ended, unless it handed the job on or was deserted.
  const std::optional<Verdict>& verdict() const { return verdict_; }

 private:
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

  /// Where a node was in the last attempt that it had a part in.
  struct Place {
    int attempt;
    int node_rank;
  };

  // Nodes that come and go, in coordinator_nodes.cpp.
  void on_join(LinkId link, const Join& join);
  bool add(LinkId link, const Join& join);
  void learn_past(NodeId id, const Join& join);
  bool resume(NodeId id, const Assignment& part);
  void repeat_orders(NodeId id, const Join& join);
  void release_holders();
  void finish_resuming();
  void on_leave(NodeId id, const Leave& leave);
  bool can_hand_over() const;
  void retire(Verdict hosts_verdict);
  void on_withdraw(NodeId id, const std::string& reason);
  void lose(NodeId id, const std::string& how, bool is_dead);
  void depart(NodeId id, const std::string& what_happened, bool may_return = false);
  void dismiss(NodeId id, Verdict verdict);
  void dismiss_leavers();

  // Silence, in coordinator_silence.cpp.
  void catch_up(TimePoint now);
  void on_ping(NodeId id, const Ping& ping);
  void hear(NodeId id, bool is_new_link);
  void judge_silence();
  void judge_desertion();
  void give_up(NodeId id, bool can_go_on);
  void report_silence(NodeId id);
  TimePoint give_up_time(NodeId id, TimePoint lapsed_at, bool gains, bool others_work) const;
  bool gains_by_giving_up() const;
  bool responsive_node_is_busy() const;
  void consider_taking_over();
  void grant(NodeId id);
  bool attempt_stands() const;
  bool has_majority() const { return now_ < quorum_.lasts_until(); }
  TimePoint in_charge_until() const;
  bool is_leased() const;

  // ConfigurationLog, in coordinator_charters.cpp.
  bool keeps_configurations() const { return rules_.max_nodes > 1; }
  bool is_elective() const { return keeps_configurations() && rules_.allows_successor() && !standalone_; }
  void open_ballot(const std::vector<NodeId>& members, bool starts_attempt);
  void ask(NodeId id);
  void on_confirm(NodeId id, const Confirm& confirm);
  void advance_ballot();
  void drop_ballot();

  // Attempts, in coordinator.cpp.
  void on_message(NodeId from, const Message& message);
  void on_store_opened(const StoreOpened& store);
  void on_done(NodeId id, const Done& done);
  void on_abort(const Abort& abort);
  void relay(NodeId from, Post post);
  void settle();
  void gather();
  void consider_growing();
  void form_group();
  void open_store();
  void order_store();
  void void_attempt();
  void stop_attempt(Stop stop);
  void conclude_attempt();
  void restart_or_fail();
  void replace_with_spare(NodeId id);
  void next_round(AttemptOver over);
  void decide(Verdict verdict);
  void close_job();
  void announce_verdict();

  std::string waiting_for(NodeId id) const;
  void send(NodeId to, Message message);
  void tell_host(Notice::Level level, std::string text);

  JobRules rules_;
  std::string identity_;
  bool standalone_;
  TimePoint hears_from_past_by_;
  NodeTable nodes_;
  Quorum quorum_;
  Succession succession_;
  SuspensionDetector suspension_;
  RestartPolicy restarts_;
  TimePoint now_;
  Phase phase_ = Phase::gathering;
  int attempt_ = 0;
  std::optional<NodeId> host_;
  std::vector<NodeId> group_;  // In rank order. Between attempts, the last group.
  std::map<NodeId, Place> places_;
  std::map<NodeId, Verdict> dismissed_;  // Told to go. They keep their lease and their votes until they have gone.
  std::map<NodeId, int> holders_;        // Still in an attempt other than the one in progress, with its number.
  std::set<NodeId> reported_silent_;
  std::optional<AttemptOver> last_over_;
  Round round_;
  std::optional<Ballot> ballot_;
  bool configuration_is_stale_ = true;  // The last one is another coordinator's, or has members that have gone.
  std::optional<Verdict> hand_over_;    // The host leaves, with this, once the others can do without it.
  std::optional<Verdict> verdict_;      // Once set, the job ends with the attempt.
  bool verdict_is_urgent_ = false;      // The host has been told to stop.
  TimePoint not_before_ = TimePoint::min();
  TimePoint give_up_at_ = kNever;
  TimePoint last_call_ends_ = kNever;
  TimePoint redials_end_ = TimePoint::min();  // When one silent node is back, the others get until then.
  TimePoint next_give_up_ = kNever;
  std::vector<Envelope> outbox_;
};

}  // namespace ddp::protocol
