#include "launcher/pace/ledger.hpp"

#include <numeric>
#include <ranges>
#include <vector>

#include "base/text.hpp"
#include "launcher/metrics/statistics.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostGaps = 15;
constexpr std::size_t kLeastGaps = 3;
constexpr int kOverdueSteps = 5;
constexpr Duration kShortestOverdue = 2s;
constexpr Duration kOverdueAtFirst = 60s;
constexpr std::size_t kMostSpans = 4096;

}  // namespace

std::string rounded_duration(Duration duration) {
  const double seconds = to_seconds(duration);
  if (seconds < 10) return fmt::format("{:.1f} s", seconds);
  if (seconds < 600) return fmt::format("{:.0f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

void Ledger::charge(Use use, TimePoint until) {
  if (until <= until_) return;
  totals_[use] += until - until_;
  if (spans_.empty() || spans_.back().use != use) spans_.push_back({until_, until, use});
  spans_.back().to = until;
  until_ = until;
  charge_saves();
  while (spans_.size() > kMostSpans) spans_.pop_front();
}

void Ledger::recharge(const Span& span, std::initializer_list<Use> uses) {
  std::vector<Span> later;
  for (; !spans_.empty() && spans_.back().to > span.from; spans_.pop_back()) later.push_back(spans_.back());
  const auto keep = [this](const Span& part) {
    if (part.from >= part.to) return;
    if (spans_.empty() || spans_.back().use != part.use) spans_.push_back(part);
    spans_.back().to = part.to;
  };
  for (const Span& old : std::views::reverse(later)) {
    const auto from = std::max(span.from, old.from);
    const auto to = std::min(span.to, old.to);
    if (from >= to || std::ranges::count(uses, old.use) == 0) {
      keep(old);
      continue;
    }
    totals_[old.use] -= to - from;
    totals_[span.use] += to - from;
    for (const Span& part : {Span{old.from, from, old.use}, {from, to, span.use}, {to, old.to, old.use}}) keep(part);
  }
}

void Ledger::saved(TimePoint from, TimePoint to) {
  if (saves_.size() < kMostSpans) saves_.push_back({from, to, saving});
  charge_saves();
}

void Ledger::charge_saves() {
  for (const Span& save : saves_) {
    if (save.from < until_) recharge(save, {training, stalled, other});
  }
  std::erase_if(saves_, [this](const Span& save) { return save.to <= until_; });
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
  went_on_at_ = at;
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
  went_on_at_ = until_;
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
  Ledger copy = *this;
  copy.charge_until(now);
  if (end == End::succeeded) copy.recharge({went_on_at_, now, other}, {stalled});
  auto all = copy.totals_;
  if (has_stepped_ || end == End::failed) return all;
  all[other] += all[start_up] + all[recovery];
  all[start_up] = all[recovery] = {};
  return all;
}

std::string ledger_text(const Ledger::Totals& totals) {
  const double all = std::max(to_seconds(std::reduce(totals.begin(), totals.end())), 1e-6);
  auto text = fmt::format("{} training ({})", rounded_duration(totals[Ledger::training]),
                          format_share(to_seconds(totals[Ledger::training]) / all));
  for (const auto& [use, name] : {std::pair{Ledger::start_up, "start-up"},
                                  {Ledger::saving, "saving"},
                                  {Ledger::lost, "lost"},
                                  {Ledger::stalled, "stalled"},
                                  {Ledger::recovery, "recovery"},
                                  {Ledger::waiting, "waiting for nodes"},
                                  {Ledger::other, "other"}}) {
    if (totals[use] >= 50ms) text += fmt::format(", {} {}", rounded_duration(totals[use]), name);
  }
  return text;
}

}  // namespace ddp::launcher
