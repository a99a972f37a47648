// What a Coordinator makes of silence. It gives a node up only when its lease is over and that gains something.

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "rendezvous/protocol/coordinator.hpp"

namespace ddp::protocol {
namespace {

/// When a network heals, a call that was under way must time out before the next gets through.
constexpr Duration kTimeToRedial = std::chrono::seconds(4);

}  // namespace

/// Comes first in every call.
void Coordinator::catch_up(TimePoint now) {
  now_ = now;
  const Duration suspension = suspension_.wake(now_);
  if (suspension == Duration::zero() || !keeps_configurations()) return;
  nodes_.excuse(suspension);
  postpone(give_up_at_, suspension);
  postpone(round_.started, suspension);
  postpone(round_.last_done, suspension);
  redials_end_ = now_ + kTimeToRedial;
}

/// Comes before the node table is told.
void Coordinator::hear(NodeId id, bool is_new_link) {
  const bool was_cut_off =
      is_new_link && quorum_.votes(id) && succession_.defers(configurations()) && quorum_.is_late(now_);
  const bool all_others_lapsed = nodes_.size() > 1 && nodes_.lapsed().size() + 1 == nodes_.size() && is_new_link;
  if (nodes_.lapsed().contains(id) || was_cut_off || all_others_lapsed) redials_end_ = now_ + kTimeToRedial;
  if (reported_silent_.erase(id) == 0) return;
  tell_host(Notice::Level::info, fmt::format("{} is back", describe(nodes_.info(id))));
}

void Coordinator::on_ping(NodeId id, const Ping& ping) {
  const bool was_in_charge = is_in_charge(now_);
  quorum_.support(id, std::min(ping.supports_until, now_ + rules_.longest_lease()));
  hear(id, false);
  nodes_.hear(id, ping.sent, now_);
  grant(id);
  if (was_in_charge || !is_in_charge(now_) || !attempt_live()) return;
  // The others' workers are paused, and need not wait for their next pings.
  redials_end_ = now_ + kTimeToRedial;
  for (const NodeId other : round_.busy) {
    if (other != id && nodes_.is_responsive(other)) grant(other);
  }
}

void Coordinator::grant(NodeId id) {
  Pong pong = nodes_.grant(id, in_charge_until(), now_);
  if (attempt_stands() && round_.members.contains(id)) pong.attempt = attempt_;
  send(id, pong);
}

/// An attempt that `serve` has only been told of may have been replaced before its restart.
bool Coordinator::attempt_stands() const {
  const bool began_here = !round_.assignments.empty();
  return attempt_live() && (began_here || quorum_.knows_last_configuration() || !is_leased());
}

TimePoint Coordinator::in_charge_until() const {
  return succession_.defers(configurations()) ? TimePoint::min() : quorum_.lasts_until();
}

/// Without elections a new group needs the endpoint's host and every rank, unless `serve` coordinates.
bool Coordinator::is_leased() const { return standalone_ ? rules_.replaceable : is_elective(); }

void Coordinator::consider_taking_over() {
  if (!succession_.defers(configurations()) || !has_majority() || now_ < std::max(quorum_.clear_from(), redials_end_))
    return;
  if (nodes_.responsive() < rules_.min_nodes || succession_.may_have_finished(configurations())) return;
  succession_.take_over(configurations());
}

void Coordinator::judge_silence() {
  next_give_up_ = kNever;
  if (nodes_.lapsed().empty() || !has_majority()) return;  // Without a majority the fault is likely on this side.
  if (is_deserted()) return judge_desertion();

  const bool gains = gains_by_giving_up();
  const bool others_work = responsive_node_is_busy();
  std::vector<NodeId> due;
  for (const auto& [id, lapsed_at] : nodes_.lapsed()) {
    const auto when = std::max(give_up_time(id, lapsed_at, gains, others_work), redials_end_);
    if (when <= now_) due.push_back(id);
    if (when > now_) next_give_up_ = std::min(next_give_up_, when);
  }
  for (const NodeId id : due) give_up(id, gains || (others_work && nodes_.responsive() >= rules_.min_nodes));
}

void Coordinator::give_up(NodeId id, bool can_go_on) {
  const auto how = fmt::format("was silent for {}", format_duration(nodes_.silence_of(id, now_)));
  const auto what_happened = fmt::format("{} {}", describe(nodes_.info(id)), how);
  if (round_.busy.contains(id) && round_.outcome.success() && !round_.incomplete && !verdict_) {
    // The others may finish before the stop reaches them, so the node is only dropped once one has not.
    if (can_go_on && responsive_node_is_busy()) {
      if (round_.change.empty()) round_.change = what_happened;
      return stop_attempt({.signal = SIGTERM});
    }
    if (!can_go_on) {
      const auto* others =
          responsive_node_is_busy() ? "no node came to take its place" : "its workers' result is unknown";
      verdict_ = Verdict::abandoned(
          fmt::format("{}, and {}. To wait longer, raise join_timeout in --rdzv-conf.", what_happened, others));
    }
  }
  send(id, Dropped{});
  lose(id, how, false);
}

/// Only `serve` can be left alone. It forgets the job without a verdict, since nodes that return bring its past.
void Coordinator::judge_desertion() {
  const auto last = std::ranges::max_element(nodes_.lapsed(), {}, [](const auto& entry) { return entry.second; });
  next_give_up_ = last->second + rules_.join_timeout;
  if (now_ < next_give_up_) return;
  verdict_.reset();
  phase_ = Phase::ended;
}

TimePoint Coordinator::give_up_time(NodeId id, TimePoint lapsed_at, bool gains, bool others_work) const {
  if (!attempt_live()) {
    // A node that has not heard of the success yet would end with an error, unlike the others.
    const bool has_to_hear = verdict_ && verdict_->kind == Verdict::Kind::succeeded && !verdict_is_urgent_ &&
                             quorum_.votes(id) &&
                             (!ballot_ || ballot_->configuration.stage == Configuration::Stage::drafted);
    return has_to_hear ? lapsed_at + rules_.join_timeout : lapsed_at;
  }
  if (!round_.members.contains(id)) return lapsed_at;
  if (!round_.busy.contains(id)) return kNever;
  if (gains) return lapsed_at;
  // Leased workers are paused, and their own launcher gives up at the same time.
  if (is_leased() || phase_ == Phase::stopping) return lapsed_at + rules_.join_timeout;
  return others_work ? kNever : std::max(lapsed_at, round_.last_done) + rules_.join_timeout;
}

/// Whether the job gets further if the attempt's silent nodes are given up now.
bool Coordinator::gains_by_giving_up() const {
  if (phase_ == Phase::stopping && verdict_) return true;
  // Where no replacement can come, a restart needs them back.
  if (!round_.outcome.success() || round_.incomplete)
    return rules_.replaceable || restarts_.used() >= rules_.max_restarts;
  // Once one node has finished, the silent ones probably have too, and a new group would run the program again.
  return rules_.replaceable && round_.finished.empty() && nodes_.responsive() >= rules_.min_nodes;
}

bool Coordinator::responsive_node_is_busy() const {
  return std::ranges::any_of(round_.busy, [this](NodeId id) { return nodes_.is_responsive(id); });
}

void Coordinator::report_silence(NodeId id) {
  if (!nodes_.contains(id) || !round_.busy.contains(id) || !reported_silent_.insert(id).second) return;
  tell_host(Notice::Level::warning,
            fmt::format("{} has been silent for {}; the job waits for it, and stops no worker",
                        describe(nodes_.info(id)), format_duration(nodes_.silence_of(id, now_))));
}

}  // namespace ddp::protocol
