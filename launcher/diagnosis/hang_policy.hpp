#pragma once

#include <set>

#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// Decides, on node rank 0 and for one attempt, when to look at the whole job and when to speak or give up. Pure.
///
/// While this node sees steps and nothing else is amiss, nobody is asked anything, and output alone makes the looks
/// rare. Only a timeout that the user set is fatal, and never on the word of some nodes alone.
class HangPolicy {
 public:
  /// What this node knows without asking.
  struct Signs {
    TimePoint last_progress;
    std::vector<TimePoint> awaited_since;  ///< For each sign that somebody is missing.
    TimePoint last_output;                 ///< Only a look shows whether that was progress.
    std::optional<TimePoint> last_step;
  };

  HangPolicy(HangLimits limits, int nodes, TimePoint now);

  TimePoint next_check() const { return next_check_; }

  /// To be called at next_check(). Returns whether to look.
  bool check(const Signs& signs, TimePoint now);

  /// A node suspects one of its ranks.
  void alert() { following_ = true; }

  std::optional<HangKind> judge(const JobView& job, TimePoint now);
  void reported(const HangKind& concern, const JobView& job, TimePoint now);

  /// Whether a job that was reported has since shown progress. True once.
  bool take_recovery();

 private:
  Duration interval(TimePoint now) const;
  Duration early_limit() const;
  bool is_step_in_doubt(TimePoint now) const;
  void take_in(const JobView& job, TimePoint now);
  void notice_suspension(TimePoint now);

  HangLimits limits_;
  int nodes_;
  TimePoint started_;
  TimePoint next_check_;
  TimePoint quiet_since_;
  TimePoint paused_at_;  // The timeout counts from here at the earliest.
  TimePoint worked_at_;  // --hang-timeout too.
  TimePoint looked_at_;
  std::optional<TimePoint> stepped_at_;
  std::optional<Duration> warn_after_;
  TimePoint reported_at_ = kNever;
  bool quiet_reported_ = false;
  bool wait_reported_ = false;
  bool anyone_waits_ = false;
  bool following_ = false;
  std::set<std::string> rules_reported_;
  std::set<int> halted_reported_;
};

}  // namespace ddp::launcher
