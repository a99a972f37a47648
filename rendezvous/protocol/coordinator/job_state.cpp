#include "rendezvous/protocol/coordinator/job_state.hpp"

#include <algorithm>

namespace ddp::protocol {

TimePoint JobState::first_ahead(std::initializer_list<TimePoint> times) const {
  TimePoint first = kNever;
  for (const TimePoint time : times) {
    if (time > now) first = std::min(first, time);
  }
  return first;
}

void JobState::grant(NodeId id) {
  Pong pong = nodes.grant(id, in_charge_until(), now);
  if (attempt_stands() && round.members.contains(id)) pong.attempt = attempt;
  send(id, pong);
}

/// An attempt that `serve` has only been told of may have been replaced before its restart.
bool JobState::attempt_stands() const {
  const bool began_here = !round.assignments.empty();
  return attempt_live() && (began_here || quorum.knows_last_configuration() || !is_leased());
}

TimePoint JobState::in_charge_until() const {
  return succession.defers(configurations()) ? TimePoint::min() : quorum.lasts_until();
}

/// Whether the job could go on at once without the host.
bool JobState::can_hand_over() const {
  auto others = nodes.available();
  others.erase(*host);
  return is_elective() && configurations().enacted() != nullptr && std::ssize(others) >= rules.min_nodes &&
         std::ranges::any_of(others, [this](NodeId id) { return nodes.info(id).listen_port != 0; });
}

/// Ends the host's part alone. The others see it go, and choose a successor.
void JobState::retire(Verdict hosts_verdict) {
  send(*host, End{std::move(hosts_verdict)});
  verdict.reset();
  phase = Phase::ended;
}

void JobState::dismiss(NodeId id, Verdict dismissal) {
  send(id, End{dismissal});
  nodes.mark_leaving(id);
  dismissed.emplace(id, std::move(dismissal));
}

void JobState::dismiss_leavers() {
  for (auto& [id, dismissal] : round.leavers) dismiss(id, std::move(dismissal));
  round.leavers.clear();
}

void JobState::send(NodeId to, Message message) {
  const auto link = nodes.link_of(to);
  if (link && !dismissed.contains(to)) outbox.push_back({*link, std::move(message)});
}

/// Where no node hosts, the oldest that is not silent stands in.
void JobState::tell_host(Notice notice) {
  const auto& candidates = nodes.available();
  const auto oldest = std::ranges::find_if(candidates, [this](NodeId id) { return !reported_silent.contains(id); });
  if (!host && oldest == candidates.end()) return;
  send(host ? *host : *oldest, std::move(notice));
}

}  // namespace ddp::protocol
