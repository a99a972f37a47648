#include "launcher/pace/ledger.hpp"

#include <numeric>

#include "base/text.hpp"
#include "launcher/metrics/statistics.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostGaps = 15;
constexpr std::size_t kLeastGaps = 3;
constexpr int kOverdueSteps = 5;
constexpr Duration kShortestOverdue = 2s;
constexpr Duration kOverdueAtFirst = 60s;

std::string rounded(Duration duration) {
  const double seconds = to_seconds(duration);
  if (seconds < 10) return fmt::format("{:.1f} s", seconds);
  if (seconds < 600) return fmt::format("{:.0f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace

void Ledger::charge(Use use, TimePoint until) {
  if (until <= until_) return;
  totals_[use] += until - until_;
  until_ = until;
}

void Ledger::charge_until(TimePoint now) {
  charge(use_, std::min(now, waiting_from_.value_or(now)));
  charge(waiting, now);
}

void Ledger::attempt_started(TimePoint now) {
  charge_until(now);
  waiting_from_.reset();
  is_stopped_ = false;
}

void Ledger::stepped(TimePoint at, bool skipped) {
  if (is_stopped_ || at <= last_step_) return;
  const bool is_unexplained = use_ == training && at > overdue_at() && !skipped;
  charge(is_unexplained ? other : use_, at);
  if (last_step_ && !skipped) gaps_.push_back(to_seconds(at - *last_step_));
  if (gaps_.size() > kMostGaps) gaps_.pop_front();
  use_ = training;
  last_step_ = at;
  stalled_at_last_step_ = totals_[stalled];
  has_stepped_ = true;
}

void Ledger::looked(bool is_at_work, TimePoint now) {
  if (now < overdue_at()) return;
  use_ = is_at_work ? other : stalled;
  charge(use_, now);
}

/// What follows the last step becomes part of the recovery, if there is one. The failure itself came at some time in
/// it.
void Ledger::workers_stopped(TimePoint now) {
  if (is_stopped_) return;
  if (use_ != training) charge(use_, now);
  use_ = other;
  last_step_.reset();
  is_stopped_ = true;
}

void Ledger::restarting() {
  use_ = recovery;
  stalled_at_last_step_ = totals_[stalled];
}

std::optional<Duration> Ledger::usual_step() const {
  return gaps_.empty() ? std::nullopt : std::optional(from_seconds(median({gaps_.begin(), gaps_.end()})));
}

TimePoint Ledger::overdue_at() const {
  if (!last_step_) return kNever;
  const auto limit = std::max(kShortestOverdue, kOverdueSteps * usual_step().value_or(Duration::zero()));
  return *last_step_ + (gaps_.size() < kLeastGaps ? std::max(limit, kOverdueAtFirst) : limit);
}

Ledger::Totals Ledger::totals(TimePoint now) const {
  Ledger copy = *this;
  copy.charge_until(now);
  return copy.totals_;
}

Ledger::Totals Ledger::final_totals(End end, TimePoint now) const {
  auto all = totals(now);
  if (end == End::succeeded) {
    all[other] += all[stalled] - stalled_at_last_step_;
    all[stalled] = stalled_at_last_step_;
  }
  if (has_stepped_ || end == End::failed) return all;
  all[other] += all[start_up] + all[recovery];
  all[start_up] = all[recovery] = {};
  return all;
}

std::string ledger_text(const Ledger::Totals& totals) {
  const double all = std::max(to_seconds(std::reduce(totals.begin(), totals.end())), 1e-6);
  auto text = fmt::format("{} training ({})", rounded(totals[Ledger::training]),
                          format_share(to_seconds(totals[Ledger::training]) / all));
  for (const auto& [use, name] : {std::pair{Ledger::start_up, "start-up"},
                                  {Ledger::stalled, "stalled"},
                                  {Ledger::recovery, "recovery"},
                                  {Ledger::waiting, "waiting for nodes"},
                                  {Ledger::other, "other"}}) {
    if (totals[use] >= 50ms) text += fmt::format(", {} {}", rounded(totals[use]), name);
  }
  return text;
}

}  // namespace ddp::launcher
