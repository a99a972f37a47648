#include "launcher/diagnosis/hang_policy.hpp"

#include <algorithm>

namespace ddp::launcher {

using Kind = HangKind::Kind;

constexpr Duration kEarlyLimit = 10s;  // For signs that are stronger than silence.
constexpr Duration kStartUp = 60s;
constexpr Duration kIntervalAtStartUp = 2500ms;
constexpr Duration kLongestInterval = 10s;
constexpr Duration kIntervalDuringOutput = 30s;
constexpr Duration kShortestInterval = 100ms;
constexpr Duration kIntervalPerNode = 20ms;
constexpr Duration kLateness = 2s;

HangPolicy::HangPolicy(HangLimits limits, int nodes, TimePoint now)
    : limits_(limits),
      nodes_(nodes),
      started_(now),
      quiet_since_(now),
      paused_at_(now),
      worked_at_(now),
      looked_at_(now),
      warn_after_(limits.warning) {
  next_check_ = limits_.shortest() ? now + interval(now) : kNever;
}

Duration HangPolicy::interval(TimePoint now) const {
  const auto usual = now - started_ < kStartUp ? kIntervalAtStartUp : kLongestInterval;
  return std::max(std::min(std::max(usual, nodes_ * kIntervalPerNode), *limits_.shortest() / 4), kShortestInterval);
}

Duration HangPolicy::early_limit() const { return std::min(kEarlyLimit, *limits_.warning); }

/// Ctrl-Z and `scontrol suspend` stop the workers with us, and that time is not theirs.
void HangPolicy::notice_suspension(TimePoint now) {
  if (now - next_check_ > kLateness) quiet_since_ = paused_at_ = now;
}

bool HangPolicy::check(const Signs& signs, TimePoint now) {
  notice_suspension(now);
  quiet_since_ = std::max(quiet_since_, signs.last_progress);
  stepped_at_ = std::max(stepped_at_, signs.last_step);
  const auto step = interval(now);
  next_check_ = now + step;
  for (const auto& limit : {warn_after_, limits_.timeout}) {
    if (limit && quiet_since_ + *limit > now) next_check_ = std::min(next_check_, quiet_since_ + *limit);
  }
  if (stepped_at_ && limits_.step_timeout && *stepped_at_ + *limits_.step_timeout > now)
    next_check_ = std::min(next_check_, *stepped_at_ + *limits_.step_timeout);
  // An older wait has been looked into, and may be a background thread's that never ends.
  const auto is_worth_a_look = [&](TimePoint since) { return now - since >= step / 2 && now - since < kStartUp; };
  if (following_ || anyone_waits_ || is_step_in_doubt(now) || std::ranges::any_of(signs.awaited_since, is_worth_a_look))
    return true;
  const auto quiet_for = now - quiet_since_;
  if (quiet_for < step) return false;
  return now - signs.last_output >= step || quiet_for >= *limits_.shortest() || reported_at_ != kNever ||
         now - looked_at_ >= std::min(kIntervalDuringOutput, *limits_.shortest() / 4);
}

/// The ranks that step may all be on other nodes.
bool HangPolicy::is_step_in_doubt(TimePoint now) const {
  const auto limit = limits_.step_timeout;
  return limit && (stepped_at_ ? now - *stepped_at_ >= *limit / 2 : now - looked_at_ >= *limit / 2);
}

void HangPolicy::take_in(const JobView& job, TimePoint now) {
  notice_suspension(now);
  looked_at_ = now;
  if (!job.missing_nodes().empty()) paused_at_ = now;
  for (const auto& node : job.nodes) {
    quiet_since_ = std::max(quiet_since_, now - from_seconds(node.quiet_for));
    if (node.stepless_for) stepped_at_ = std::max(stepped_at_, std::optional(now - from_seconds(*node.stepless_for)));
    if (node.output_blocked) paused_at_ = now;
  }
  for (const auto* rank : job.ranks()) {
    if (rank->state == RankState::debugger || rank->blocker == Blocker::terminal) paused_at_ = now;
    if (rank->working) worked_at_ = now;
  }
  anyone_waits_ = !waiting_for(job, interval(now) / 2).empty();
}

std::optional<HangKind> HangPolicy::judge(const JobView& job, TimePoint now) {
  take_in(job, now);
  Duration halted_for{};
  Duration unreported_for{};
  following_ = false;
  for (const auto* rank : job.ranks()) {
    if (!rank->halted()) continue;
    following_ = true;
    halted_for = std::max(halted_for, from_seconds(rank->still_for));
    if (!halted_reported_.contains(rank->rank))
      unreported_for = std::max(unreported_for, from_seconds(rank->still_for));
  }

  if (const auto timeout = limits_.timeout; timeout && now - paused_at_ >= *timeout) {
    if (now - std::max(quiet_since_, worked_at_) >= *timeout) return HangKind{Kind::quiet, *timeout, true};
    if (halted_for >= *timeout) return HangKind{Kind::halted, *timeout, true};
  }
  if (const auto timeout = limits_.step_timeout;
      timeout && stepped_at_ && now - std::max(*stepped_at_, paused_at_) >= *timeout)
    return HangKind{Kind::stepless, *timeout, true};
  if (!warn_after_) return std::nullopt;
  if (!quiet_reported_ && now - quiet_since_ >= *warn_after_) return HangKind{Kind::quiet, *warn_after_};
  // A job that is about to be reported as quiet needs no second report.
  if (!wait_reported_ && now - quiet_since_ < *warn_after_ * 3 / 4 && !waiting_for(job, *warn_after_).empty())
    return HangKind{Kind::waited, *warn_after_};
  if (unreported_for >= early_limit()) return HangKind{Kind::halted, early_limit()};
  // A wait is first seen up to an interval after it began.
  for (const auto& finding : find_absentees(job, early_limit() * 3 / 4)) {
    if (!rules_reported_.contains(finding.rule)) return HangKind{Kind::absent, early_limit()};
  }
  return std::nullopt;
}

void HangPolicy::reported(const HangKind& concern, const JobView& job, TimePoint now) {
  reported_at_ = now;
  if (concern.fatal) return;
  quiet_reported_ |= now - quiet_since_ >= *warn_after_ - early_limit();
  wait_reported_ |= !waiting_for(job, *warn_after_ / 2).empty();
  for (const auto& finding : find_absentees(job, {})) rules_reported_.insert(finding.rule);
  for (const auto* rank : job.ranks()) {
    if (rank->halted()) halted_reported_.insert(rank->rank);
  }
}

bool HangPolicy::take_recovery() {
  if (quiet_since_ <= reported_at_ || following_ || (wait_reported_ && anyone_waits_)) return false;
  reported_at_ = kNever;
  // A job with long quiet phases should not be told so at each.
  if (quiet_reported_ || wait_reported_) *warn_after_ *= 2;
  quiet_reported_ = wait_reported_ = false;
  return true;
}

}  // namespace ddp::launcher
