#include "rendezvous/protocol/coordinator/pool.hpp"

#include <algorithm>

namespace ddp::protocol {

void CoordinatorPool::receive(LinkId link, const std::string& job, const Message& message, TimePoint now) {
  if (std::holds_alternative<Detach>(message)) {
    actions_.emplace_back(Close{link});
    closed(link, LinkEnd::broken, now);
  } else if (const auto known = job_of_.find(link); known != job_of_.end()) {
    known->second->second.coordinator.receive(link, message, now);
    deliver(known->second);
  } else if (std::holds_alternative<PeerStatus>(message)) {
    actions_.emplace_back(Transmit{
        link,
        PeerStatus{.self = self_, .role = PeerStatus::Role::leading, .standalone = true, .term = self_.identity}});
  } else if (const auto* join = std::get_if<Join>(&message); join != nullptr && !join->node.hosts_coordinator()) {
    on_join(link, job, *join, now);
  }
}

void CoordinatorPool::on_join(LinkId link, const std::string& job, const Join& join, TimePoint now) {
  for (const auto& [incarnation, verdict] : recent_verdicts_) {
    if (join.configurations.empty() || join.configurations.front().incarnation != incarnation) continue;
    actions_.emplace_back(Transmit{link, End{verdict}});
    return;
  }
  auto entry = jobs_.find(job);
  if (entry != jobs_.end() && join.configurations.empty() && entry->second.coordinator.is_deserted()) {
    forget(entry);  // This may be the next run, with other settings.
    entry = jobs_.end();
  }
  if (entry == jobs_.end()) {
    if (jobs_.size() >= kMostJobs) {
      actions_.emplace_back(
          Transmit{link, Refusal{fmt::format("{} serves {} jobs already", self_.name, kMostJobs), 1}});
      return;
    }
    const bool has_past = !join.configurations.empty();
    const Coordinator::Settings settings{.rules = has_past ? join.configurations.back().rules : join.rules,
                                         .identity = fmt::format("{}/{}", self_.identity, terms_),
                                         .standalone = true,
                                         .hears_from_past_by = started_ + kTimeToHearFromPast};
    ++terms_;
    entry = jobs_.try_emplace(job, settings, now).first;
    actions_.emplace_back(
        Notice{.text = fmt::format("job '{}' {}, with {}", job, has_past ? "is back" : "begins", describe(join.node))});
  }
  entry->second.links.insert(link);
  job_of_[link] = entry;
  entry->second.coordinator.receive(link, join, now);
  deliver(entry);
}

void CoordinatorPool::closed(LinkId link, LinkEnd how, TimePoint now) {
  const auto known = job_of_.extract(link);
  if (!known) return;
  Job& job = known.mapped()->second;
  job.links.erase(link);
  job.coordinator.disconnected(link, how, now);
  deliver(known.mapped());
}

void CoordinatorPool::deliver(Jobs::iterator job) {
  auto& [coordinator, links] = job->second;
  for (auto& [to, message] : coordinator.take_outbox()) {
    if (!links.contains(to)) continue;
    const bool is_last = ends_link(message);
    actions_.emplace_back(Transmit{to, std::move(message)});
    if (!is_last) continue;
    links.erase(to);
    job_of_.erase(to);
    actions_.emplace_back(Close{to});
  }
  if (coordinator.has_ended() || !coordinator.has_nodes()) forget(job);
}

void CoordinatorPool::forget(Jobs::iterator job) {
  const auto& [coordinator, links] = job->second;
  std::string news = "has no nodes left";
  if (coordinator.has_ended() && coordinator.verdict()) {
    news = fmt::format("ended with status {}", coordinator.verdict()->exit_status);
    if (const auto* latest = coordinator.configurations().latest())
      recent_verdicts_.emplace_back(latest->incarnation, *coordinator.verdict());
    if (recent_verdicts_.size() > kMostJobs) recent_verdicts_.pop_front();
  }
  actions_.emplace_back(Notice{.text = fmt::format("job '{}' {}", job->first, news)});
  for (const LinkId link : links) {
    job_of_.erase(link);
    actions_.emplace_back(Transmit{link, Detach{}});
    actions_.emplace_back(Close{link});
  }
  jobs_.erase(job);
}

void CoordinatorPool::advance(TimePoint now) {
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    job->second.coordinator.advance(now);
    deliver(job++);
  }
}

TimePoint CoordinatorPool::next_deadline() const {
  auto next = kNever;
  for (const auto& entry : jobs_) next = std::min(next, entry.second.coordinator.next_deadline());
  return next;
}

}  // namespace ddp::protocol
