#include "rendezvous/protocol/coordinator/liveness.hpp"

#include <algorithm>
#include <csignal>

namespace ddp::protocol {

/// When a network heals, a call that was under way must time out before the next gets through.
constexpr Duration kTimeToRedial = 4s;

Duration Liveness::excuse_suspension() {
  const Duration suspension = suspension_.wake(job_.now);
  if (suspension == Duration::zero() || !job_.keeps_configurations()) return Duration::zero();
  job_.nodes.excuse(suspension);
  postpone(job_.round.started, suspension);
  postpone(job_.round.last_done, suspension);
  redials_end_ = job_.now + kTimeToRedial;
  return suspension;
}

TimePoint Liveness::next_deadline() const {
  return std::min(
      {job_.nodes.next_deadline(), job_.keeps_configurations() ? suspension_.next_check() : kNever,
       job_.first_ahead({job_.quorum.lasts_until(), job_.quorum.clear_from(), redials_end_, next_give_up_})});
}

/// Comes before the node table is told.
void Liveness::on_heard(NodeId id, bool is_new_link) {
  const bool was_cut_off = is_new_link && job_.quorum.votes(id) && job_.succession.defers(job_.configurations()) &&
                           job_.quorum.is_late(job_.now);
  const bool all_others_lapsed =
      job_.nodes.size() > 1 && job_.nodes.lapsed().size() + 1 == job_.nodes.size() && is_new_link;
  if (job_.nodes.lapsed().contains(id) || was_cut_off || all_others_lapsed) redials_end_ = job_.now + kTimeToRedial;
  if (job_.reported_silent.erase(id) == 0) return;
  job_.tell_host(Notice::info("{} is back", describe(job_.nodes.info(id))));
}

void Liveness::on_ping(NodeId id, const Ping& ping) {
  const bool was_in_charge = job_.is_in_charge(job_.now);
  job_.quorum.support(id, std::min(ping.supports_until, job_.now + job_.rules.longest_lease()));
  on_heard(id, false);
  job_.nodes.hear(id, ping.sent, job_.now);
  job_.grant(id);
  if (was_in_charge || !job_.is_in_charge(job_.now) || !job_.attempt_live()) return;
  // The others' workers are paused, and need not wait for their next pings.
  redials_end_ = job_.now + kTimeToRedial;
  for (const NodeId other : job_.round.busy) {
    if (other != id && job_.nodes.is_responsive(other)) job_.grant(other);
  }
}

void Liveness::consider_taking_over() {
  if (!job_.succession.defers(job_.configurations()) || !job_.has_majority() ||
      job_.now < std::max(job_.quorum.clear_from(), redials_end_))
    return;
  if (job_.nodes.responsive() < job_.rules.min_nodes || job_.succession.may_have_finished(job_.configurations()))
    return;
  job_.succession.take_over(job_.configurations());
}

void Liveness::check() {
  next_give_up_ = kNever;
  if (job_.nodes.lapsed().empty() || !job_.has_majority())
    return;  // Without a majority the fault is likely on this side.
  if (job_.is_deserted()) return check_desertion();

  const bool gains = gains_by_giving_up();
  const bool others_work = responsive_node_is_busy();
  std::vector<NodeId> due;
  for (const auto& [id, lapsed_at] : job_.nodes.lapsed()) {
    const auto when = std::max(give_up_time(id, lapsed_at, gains, others_work), redials_end_);
    if (when <= job_.now) due.push_back(id);
    if (when > job_.now) next_give_up_ = std::min(next_give_up_, when);
  }
  for (const NodeId id : due) give_up(id, gains || (others_work && job_.nodes.responsive() >= job_.rules.min_nodes));
}

void Liveness::give_up(NodeId id, bool can_go_on) {
  const auto how = fmt::format("was silent for {}", format_duration(job_.nodes.silence_of(id, job_.now)));
  const auto what_happened = fmt::format("{} {}", describe(job_.nodes.info(id)), how);
  if (job_.round.busy.contains(id) && job_.round.outcome.success() && !job_.round.incomplete && !job_.verdict) {
    // The others may finish before the stop reaches them, so the node is only dropped once one has not.
    if (can_go_on && responsive_node_is_busy()) {
      if (job_.round.change.empty()) job_.round.change = what_happened;
      return attempts_.stop({.signal = SIGTERM});
    }
    if (!can_go_on) {
      const auto* others =
          responsive_node_is_busy() ? "no node came to take its place" : "its workers' result is unknown";
      job_.verdict = Verdict::abandoned(
          fmt::format("{}, and {}. To wait longer, raise join_timeout in --rdzv-conf.", what_happened, others));
    }
  }
  job_.send(id, Dropped{});
  departures_.remove(id, how, false);
}

/// Only `serve` can be left alone. It forgets the job without a verdict, since nodes that return bring its past.
void Liveness::check_desertion() {
  const auto last = std::ranges::max_element(job_.nodes.lapsed(), {}, [](const auto& entry) { return entry.second; });
  next_give_up_ = last->second + job_.rules.join_timeout;
  if (job_.now < next_give_up_) return;
  job_.verdict.reset();
  job_.phase = Phase::ended;
}

TimePoint Liveness::give_up_time(NodeId id, TimePoint lapsed_at, bool gains, bool others_work) const {
  if (!job_.attempt_live()) {
    // A node that has not heard of the success yet would end with an error, unlike the others.
    const bool has_to_hear =
        job_.verdict && job_.verdict->kind == Verdict::Kind::succeeded && !departures_.host_is_leaving() &&
        job_.quorum.votes(id) &&
        (!voting_.ballot() || voting_.ballot()->configuration.stage == Configuration::Stage::drafted);
    return has_to_hear ? lapsed_at + job_.rules.join_timeout : lapsed_at;
  }
  if (!job_.round.members.contains(id)) return lapsed_at;
  if (!job_.round.busy.contains(id)) return kNever;
  if (gains) return lapsed_at;
  // Leased workers are paused, and their own launcher gives up at the same time.
  if (job_.is_leased() || job_.phase == Phase::stopping) return lapsed_at + job_.rules.join_timeout;
  return others_work ? kNever : std::max(lapsed_at, job_.round.last_done) + job_.rules.join_timeout;
}

/// Whether the job gets further if the attempt's silent nodes are given up now.
bool Liveness::gains_by_giving_up() const {
  if (job_.phase == Phase::stopping && job_.verdict) return true;
  // Where no replacement can come, a restart needs them back.
  if (!job_.round.outcome.success() || job_.round.incomplete)
    return job_.rules.replaceable || job_.restarts.used() >= job_.rules.max_restarts;
  // Once one node has finished, the silent ones probably have too, and a new group would run the program again.
  return job_.rules.replaceable && job_.round.finished.empty() && job_.nodes.responsive() >= job_.rules.min_nodes;
}

bool Liveness::responsive_node_is_busy() const {
  return std::ranges::any_of(job_.round.busy, [this](NodeId id) { return job_.nodes.is_responsive(id); });
}

void Liveness::report_silence(NodeId id) {
  if (!job_.nodes.contains(id) || !job_.round.busy.contains(id) || !job_.reported_silent.insert(id).second) return;
  job_.tell_host(Notice::warning("{} has been silent for {}; the job waits for it, and stops no worker",
                                 describe(job_.nodes.info(id)), format_duration(job_.nodes.silence_of(id, job_.now))));
}

void Liveness::finish_resuming() {
  if (job_.now < job_.quorum.clear_from()) return;
  const bool complete = job_.round.members.size() == job_.group.size();
  if (!complete && !job_.quorum.misses_nobody()) {
    const auto when = gains_by_giving_up() ? redials_end_ : job_.round.started + job_.rules.join_timeout;
    next_give_up_ = std::min(next_give_up_, when);
    if (job_.now < when) return;
  }
  job_.round.resuming = false;
  if (complete && (job_.attempt_stands() || job_.round.busy.empty())) return;
  job_.round.incomplete = true;
  if (job_.round.change.empty()) job_.round.change = "not every node reconnected after the coordinator restarted";
  attempts_.stop({.signal = SIGTERM});
}

}  // namespace ddp::protocol
