#include "rendezvous/protocol/coordinator/departures.hpp"

#include <csignal>

namespace ddp::protocol {

void Departures::on_leave(NodeId id, const Leave& leave) {
  if (id == job_.host) host_is_leaving_ = true;
  const int signal = leave.signal;
  const NodeInfo& node = job_.nodes.info(id);
  const auto what_happened = fmt::format("{} left on {}", describe(node), signal_name(signal));
  if (id == job_.host && !job_.attempt_live() && job_.needs_news(job_.now)) {  // It does not speak for the job yet.
    job_.retire(Verdict::stopped_by(signal));
    return;
  }
  // A successor would not know of the hold, and the failure is still the job's result.
  if (job_.held && !job_.verdict && (id == job_.host || !job_.rules.replaceable)) job_.verdict = job_.held;
  if (id == job_.host && !job_.verdict && !leave.ends_job && job_.can_hand_over()) {
    job_.hand_over = Verdict::stopped_by(signal);
    if (job_.attempt_live() && job_.round.change.empty()) job_.round.change = what_happened;
    voting_.drop();
    depart(id, what_happened);
    attempts_.stop({.signal = SIGTERM});
    return;
  }
  const bool needed = job_.round.members.contains(id) && !job_.round.finished.contains(id);
  if (id == job_.host || leave.ends_job || (!job_.rules.replaceable && (needed || !job_.attempt_live()))) {
    if (!job_.verdict) job_.verdict = Verdict::stopped_by(signal, job_.rules.max_nodes > 1 ? node.name : "");
    attempts_.stop({.signal = signal});
    return;
  }
  if (job_.round.leavers.emplace(id, Verdict::stopped_by(signal)).second) depart(id, what_happened);
}

void Departures::on_withdraw(NodeId id, const std::string& reason) {
  if (job_.round.leavers.contains(id)) return;
  const auto what_happened = fmt::format("{} left, since {}", describe(job_.nodes.info(id)), reason);
  if (id != job_.host) job_.round.leavers.emplace(id, Verdict::abandoned(what_happened));
  depart(id, what_happened);
}

void Departures::remove(NodeId id, const std::string& how, bool is_dead) {
  const bool was_going = job_.round.leavers.contains(id) || job_.dismissed.contains(id);
  if (!was_going) depart(id, fmt::format("{} {}", describe(job_.nodes.info(id)), how), !is_dead);
  job_.round.leavers.erase(id);
  job_.dismissed.erase(id);
  job_.holders.erase(id);
  job_.reported_silent.erase(id);
  if (job_.round.busy.contains(id)) job_.round.incomplete = true;
  job_.round.busy.erase(id);
  voting_.forget(id);
  if (job_.host == id) job_.host.reset();
  job_.places.erase(id);
  job_.quorum.remove(id, is_dead);
  job_.nodes.remove(id);
}

/// The node takes no part in later attempts. If this one depends on it, this one ends.
void Departures::depart(NodeId id, const std::string& what_happened, bool may_return) {
  job_.nodes.mark_leaving(id);
  if (job_.phase == Phase::ended) return;
  if (job_.quorum.votes(id)) voting_.mark_stale();
  if (voting_.ballot() && voting_.ballot()->votes.contains(id)) voting_.drop();
  const bool member = job_.round.members.contains(id);
  if (job_.round.finished.contains(id) && id != job_.group.front()) return;
  if (!job_.rules.replaceable && !job_.verdict && (job_.attempt_live() ? member : !may_return)) {
    job_.verdict = Verdict::abandoned(fmt::format("{}, and the scheduler will start no replacement", what_happened));
  }
  if (!member) return;
  if (job_.phase == Phase::opening_store) {
    attempts_.next_round({.reason = what_happened});
    return;
  }
  if (job_.has_majority())
    job_.nodes.add_fault(id, job_.attempt, job_.now);  // Otherwise the fault is likely on this side.
  if (job_.round.change.empty()) job_.round.change = what_happened;
  attempts_.stop({.signal = SIGTERM});
}

}  // namespace ddp::protocol
