#pragma once

#include <utility>

#include "rendezvous/protocol/coordinator/admission.hpp"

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
  using Settings = CoordinatorSettings;

  Coordinator(const Settings& settings, TimePoint now);
  Coordinator(Coordinator&&) = delete;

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
  std::vector<Envelope> take_outbox() { return std::exchange(job_.outbox, {}); }

  const ConfigurationLog& configurations() const { return job_.configurations(); }
  const std::string& term() const { return job_.identity; }
  /// Whether it has a majority, and no predecessor to wait for.
  bool is_in_charge(TimePoint now) const { return job_.is_in_charge(now); }
  /// Whether it could do more if it knew of other coordinators, or of members' deaths.
  bool needs_news(TimePoint now) const { return job_.needs_news(now); }
  /// Grows with the latest configuration that it knows, and is higher for that configuration's author, whose attempt
  /// may stand.
  int seniority() const;
  /// Whether its nodes may be sent to another, as nothing rests on their promises.
  bool may_step_down(TimePoint now) const;
  bool attempt_live() const { return job_.attempt_live(); }
  bool has_nodes() const { return job_.nodes.size() > 0; }
  /// Whether every node is silent and past its lease.
  bool is_deserted() const { return job_.is_deserted(); }
  bool has_ended() const { return job_.phase == Phase::ended; }
  /// Once it has ended, unless it handed the job on or was deserted.
  const std::optional<Verdict>& verdict() const { return job_.verdict; }

 private:
  void catch_up(TimePoint now);
  void on_message(NodeId from, const Message& message);
  void settle();

  // Each part uses only those above it.
  JobState job_;
  Attempts attempts_{job_};
  Voting voting_{job_, attempts_};
  Gathering gathering_{job_, attempts_, voting_};
  Departures departures_{job_, attempts_, voting_};
  Liveness liveness_{job_, attempts_, voting_, departures_};
  Admission admission_{job_, attempts_, voting_, gathering_, liveness_};
};

}  // namespace ddp::protocol
