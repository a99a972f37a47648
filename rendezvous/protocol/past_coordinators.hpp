#pragma once

#include "rendezvous/protocol/messages.hpp"

namespace ddp::protocol {

/// What a member knows for sure of coordinators that have ended, and of the leases that they may have left. Pure.
class PastCoordinators {
 public:
  void note_crash(const std::string& term);
  void note_step_down(const std::string& term) { ended_.insert(term); }
  /// For when the job has gone on under a coordinator that is known to be alive.
  void forget_terms();
  const std::set<std::string>& ended() const { return ended_; }
  /// The last that crashed, or nothing.
  const std::string& crashed() const { return crashed_; }

  void set_leases_end(TimePoint end) { leases_end_ = end; }
  /// How long their leases may still run in a job with these configurations.
  Duration leases_left(const ConfigurationLog& configurations, TimePoint now) const;

  /// Nothing listens at the endpoint. That counts only after a crash, since a firewall can refuse calls too.
  void note_vacancy(bool has_lease, TimePoint now);
  void end_vacancy() { vacancy_ = {}; }
  /// Whether no coordinator can have been at the endpoint since this node last had a lease.
  bool was_vacant_since_lease(TimePoint now) const { return vacancy_.began_with_lease && vacancy_.lasts(now); }

 private:
  /// A time without a gap in which a coordinator could have come and gone.
  struct Vacancy {
    TimePoint since;
    TimePoint last_seen = TimePoint::min();
    bool began_with_lease = false;

    bool lasts(TimePoint now) const { return now < last_seen + kTimeToHearFromPast; }
  };

  std::set<std::string> ended_;
  std::string crashed_;
  TimePoint leases_end_ = TimePoint::min();
  Vacancy vacancy_;
};

}  // namespace ddp::protocol
