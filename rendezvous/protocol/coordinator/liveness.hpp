#pragma once

#include "rendezvous/protocol/coordinator/departures.hpp"
#include "rendezvous/protocol/suspension.hpp"

namespace ddp::protocol {

/// Renews leases and deals with silence. It gives a node up only when its lease is over and that gains something.
class Liveness {
 public:
  Liveness(JobState& job, Attempts& attempts, Voting& voting, Departures& departures)
      : job_(job), attempts_(attempts), voting_(voting), departures_(departures) {}

  /// Takes any suspension of this process that has just ended out of the nodes' silence, and returns its length.
  Duration excuse_suspension();
  void on_heard(NodeId id, bool is_new_link);
  void on_ping(NodeId id, const Ping& ping);
  /// Gives up the nodes whose time has come.
  void check();
  void report_silence(NodeId id);
  void consider_taking_over();
  /// After a restart of `serve`, decides how long the nodes of its attempt may take to come back.
  void finish_resuming();
  TimePoint next_deadline() const;

 private:
  void check_desertion();
  void give_up(NodeId id, bool can_go_on);
  TimePoint give_up_time(NodeId id, TimePoint lapsed_at, bool gains, bool others_work) const;
  bool gains_by_giving_up() const;
  bool responsive_node_is_busy() const;

  JobState& job_;
  Attempts& attempts_;
  Voting& voting_;
  Departures& departures_;
  SuspensionDetector suspension_{job_.rules.ping_interval(), job_.now};
  TimePoint redials_end_ = TimePoint::min();  // When one silent node is back, the others get until then.
  TimePoint next_give_up_ = kNever;
};

}  // namespace ddp::protocol
