#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string>

#include "base/time.hpp"

namespace ddp::launcher {

/// Assigns every moment of a launcher's run to one use. Pure.
///
/// The time between two steps is training, unless the second is overdue. It is then stalled while looks find nothing at
/// work, and otherwise it is other work, such as evaluation.
class Ledger {
 public:
  enum Use : std::size_t { start_up, training, stalled, recovery, waiting, other };
  /// In the order of Use, as report.json has them.
  static constexpr std::array kNames = {"start_up", "training", "stalled", "recovery", "waiting", "other"};
  using Totals = std::array<Duration, kNames.size()>;

  enum class End { succeeded, stopped, failed };

  explicit Ledger(TimePoint started) : until_(started) {}

  /// Until the next attempt starts.
  void waits_for_nodes(TimePoint from) { waiting_from_ = from; }
  void attempt_started(TimePoint now);
  /// `skipped` says that there were other steps since the last call.
  void stepped(TimePoint at, bool skipped = false);
  /// For a step that is overdue.
  void looked(bool is_at_work, TimePoint now);
  void workers_stopped(TimePoint now);
  void restarting();

  bool has_stepped() const { return has_stepped_; }
  /// Of this attempt.
  std::optional<TimePoint> last_step() const { return last_step_; }
  std::optional<Duration> usual_step() const;
  TimePoint overdue_at() const;

  /// They add up to the time since the start.
  Totals totals(TimePoint now) const;
  /// The same at the end. A run that took no step and did not fail was not starting up all along, and one that
  /// succeeded was not stalled after its last step.
  Totals final_totals(End end, TimePoint now) const;

 private:
  void charge(Use use, TimePoint until);
  void charge_until(TimePoint now);

  Totals totals_{};
  Duration stalled_at_last_step_{};
  TimePoint until_;
  Use use_ = start_up;
  std::optional<TimePoint> waiting_from_;
  std::optional<TimePoint> last_step_;
  std::deque<double> gaps_;
  bool has_stepped_ = false;
  bool is_stopped_ = false;
};

/// "58 min training (92%), 3 min start-up, 12 s recovery".
std::string ledger_text(const Ledger::Totals& totals);

}  // namespace ddp::launcher
