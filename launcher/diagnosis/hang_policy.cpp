#include "launcher/diagnosis/hang_policy.hpp"

#include <algorithm>

namespace ddp::launcher {

using Kind = HangKind::Kind;

constexpr Duration kEarlyLimit = 10s;  // For signs that are stronger than silence.
constexpr Duration kStartUp = 60s;
constexpr Duration kIntervalAtStartUp = 2500ms;
constexpr Duration kLongestInterval = 10s;
constexpr Duration kShortestInterval = 100ms;
constexpr Duration kIntervalPerNode = 20ms;
constexpr Duration kLateness = 2s;

HangPolicy::HangPolicy(HangLimits limits, int nodes, TimePoint now)
    : limits_(limits), nodes_(nodes), started_(now), quiet_since_(now), paused_at_(now), warn_after_(limits.warning) {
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
  const auto step = interval(now);
  next_check_ = now + step;
  for (const auto& limit : {warn_after_, limits_.timeout}) {
    if (limit && quiet_since_ + *limit > now) next_check_ = std::min(next_check_, quiet_since_ + *limit);
  }
  // An older wait has been looked into, and may be a background thread's that never ends.
  const auto is_worth_a_look = [&](TimePoint since) { return now - since >= step / 2 && now - since < kStartUp; };
  return following_ || now - quiet_since_ >= step || std::ranges::any_of(signs.awaited_since, is_worth_a_look);
}

std::optional<HangKind> HangPolicy::judge(const JobView& job, TimePoint now) {
  notice_suspension(now);
  if (!job.missing_nodes().empty()) paused_at_ = now;
  for (const auto& node : job.nodes) {
    quiet_since_ = std::max(quiet_since_, now - from_seconds(node.quiet_for));
    if (node.output_blocked) paused_at_ = now;
  }
  Duration halted_for{};
  Duration unreported_for{};
  following_ = false;
  for (const auto* rank : job.ranks()) {
    if (rank->state == RankState::debugger) paused_at_ = now;
    if (!rank->halted()) continue;
    following_ = true;
    halted_for = std::max(halted_for, from_seconds(rank->still_for));
    if (!halted_reported_.contains(rank->rank))
      unreported_for = std::max(unreported_for, from_seconds(rank->still_for));
  }

  if (const auto timeout = limits_.timeout; timeout && now - paused_at_ >= *timeout) {
    if (now - quiet_since_ >= *timeout) return HangKind{Kind::quiet, *timeout, true};
    if (halted_for >= *timeout) return HangKind{Kind::halted, *timeout, true};
  }
  if (!warn_after_) return std::nullopt;
  if (!quiet_reported_ && now - quiet_since_ >= *warn_after_) return HangKind{Kind::quiet, *warn_after_};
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
  for (const auto& finding : find_absentees(job, {})) rules_reported_.insert(finding.rule);
  for (const auto* rank : job.ranks()) {
    if (rank->halted()) halted_reported_.insert(rank->rank);
  }
}

bool HangPolicy::take_recovery() {
  if (quiet_since_ <= reported_at_ || following_) return false;
  reported_at_ = kNever;
  // A job with long quiet phases should not be told so at each.
  if (quiet_reported_) *warn_after_ *= 2;
  quiet_reported_ = false;
  return true;
}

}  // namespace ddp::launcher
