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
/// work, and otherwise it is other work, such as evaluation. What turns out later to have been a save, or training
/// that a restart has undone, is moved to those uses.
class Ledger {
 public:
  enum Use : std::size_t { start_up, training, stalled, recovery, waiting, other, saving, lost };
  /// In the order of Use, as report.json has them.
  static constexpr std::array kNames = {"start_up", "training", "stalled", "recovery",
                                        "waiting",  "other",    "saving",  "lost"};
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
  /// Training stood still for a save.
  void saved(TimePoint from, TimePoint to);
  /// The training between these times has to be done again.
  void lose(TimePoint from, TimePoint to) { recharge({from, to, lost}, {training}); }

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
  struct Span {
    TimePoint from;
    TimePoint to;
    Use use;
  };

  void recharge(const Span& span, std::initializer_list<Use> uses);
  void charge_saves();
  void charge(Use use, TimePoint until);
  void charge_until(TimePoint now);

  Totals totals_{};
  std::deque<Span> spans_;  // The latest that have been charged.
  std::deque<Span> saves_;  // Those that reach beyond them.
  TimePoint went_on_at_;    // By a step or a restart.
  TimePoint until_;
  Use use_ = start_up;
  std::optional<TimePoint> waiting_from_;
  std::optional<TimePoint> last_step_;
  std::deque<double> gaps_;
  bool has_stepped_ = false;
  bool is_stopped_ = false;
};

/// "4.2 s", "58 min", "3.1 h".
std::string rounded_duration(Duration duration);

/// "58 min training (92%), 3 min start-up, 12 s recovery".
std::string ledger_text(const Ledger::Totals& totals);

}  // namespace ddp::launcher
