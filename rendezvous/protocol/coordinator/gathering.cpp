#include "rendezvous/protocol/coordinator/gathering.hpp"

#include <algorithm>
#include <csignal>

#include "rendezvous/protocol/ranking.hpp"

namespace ddp::protocol {

void Gathering::gather() {
  job_.dismiss_leavers();
  if (job_.needs_news(job_.now)) {
    give_up_at_ = kNever;
    return;
  }
  const auto& available = job_.nodes.available();
  const auto here = std::ssize(available);
  if (job_.hand_over && !job_.can_hand_over()) {
    job_.verdict = Verdict::stopped_by(job_.hand_over->signal, job_.nodes.info(*job_.host).name);
    return;
  }
  const bool has_run = !job_.group.empty() || job_.configurations().enacted() != nullptr;
  // While the job waits, a majority of those that are here must be enough to carry it on.
  if (job_.hand_over || (here < job_.rules.min_nodes && has_run && voting_.is_stale() && job_.is_elective()))
    return voting_.open({available.begin(), available.end()}, false);
  if (job_.held) {
    give_up_at_ = kNever;
    if (job_.now >= job_.not_before) attempts_.decide(*job_.held);
    return;
  }
  if (here < job_.rules.min_nodes) {
    last_call_ends_ = kNever;
    if (give_up_at_ == kNever) give_up_at_ = job_.now + job_.rules.join_timeout;
    if (job_.now >= give_up_at_) {
      attempts_.decide(Verdict::abandoned(
          fmt::format("gave up after {} with {}. Start the other nodes, or raise join_timeout in --rdzv-conf.",
                      format_duration(job_.rules.join_timeout), job_.nodes.describe_attendance())));
    }
    return;
  }
  give_up_at_ = kNever;
  // A job that has run goes on at once with those that it has.
  if (last_call_ends_ == kNever || has_run) {
    last_call_ends_ = has_run ? job_.now : std::max(job_.now + job_.rules.last_call, job_.hears_from_past_by);
  }
  if ((here >= job_.rules.max_nodes || job_.now >= last_call_ends_) && job_.now >= job_.not_before) form_group();
}

/// Training goes on through the last call, so that nodes which arrive together cost one interruption.
void Gathering::consider_growing() {
  const auto here = job_.nodes.responsive();
  const auto running = std::ssize(job_.group);
  if (job_.phase != Phase::running || !job_.is_in_charge(job_.now) || here <= running ||
      running >= job_.rules.max_nodes || !job_.round.finished.empty()) {
    last_call_ends_ = kNever;
    return;
  }
  if (last_call_ends_ == kNever) last_call_ends_ = job_.now + job_.rules.last_call;
  if (here < job_.rules.max_nodes && job_.now < last_call_ends_) return;
  auto newcomers = job_.nodes.available();
  std::erase_if(newcomers, [this](NodeId id) { return job_.round.members.contains(id); });
  job_.round.change = fmt::format("{} joined", job_.nodes.names(newcomers));
  last_call_ends_ = kNever;
  attempts_.stop({.signal = SIGTERM});
}

void Gathering::form_group() {
  // The survivors are those of the last attempt that any node here has had a part in, in the order that they had.
  std::map<std::pair<int, int>, NodeId> by_place;
  for (const auto& [id, place] : job_.places) {
    if (job_.nodes.available().contains(id)) by_place.try_emplace({-place.attempt, place.node_rank}, id);
  }
  std::vector<NodeId> candidates;
  for (const auto& [place, id] : by_place) {
    if (place.first == by_place.begin()->first.first) candidates.push_back(id);
  }
  const auto survivors = candidates.size();
  job_.group.clear();
  job_.round = {.members = {candidates.begin(), candidates.end()}};
  for (const NodeId id : job_.nodes.available()) {
    if (std::ssize(candidates) < job_.rules.max_nodes && job_.round.members.insert(id).second) candidates.push_back(id);
  }
  std::vector<NodeInfo> nodes;
  nodes.reserve(candidates.size());
  for (const NodeId id : candidates) nodes.push_back(job_.nodes.info(id));
  for (const auto index : rank_order(nodes, survivors)) job_.group.push_back(candidates[index]);

  last_call_ends_ = kNever;
  if (!job_.keeps_configurations()) return attempts_.open_store();
  voting_.open(job_.group, true);
}

std::string Gathering::describe_wait(NodeId id) const {
  if (const auto until = job_.nodes.barred_until(id); until > job_.now) {
    if (until == kNever) return "this node kept failing first, and now only coordinates the job";
    return fmt::format("this node kept leaving or failing first, and may take part again in {}",
                       format_duration(until - job_.now));
  }
  if (!job_.has_majority()) {
    const auto here = job_.quorum.supporters(job_.now);
    return fmt::format(
        "waiting with {} of the last {} members (here: {}); only a majority may go on, since the others may still be "
        "training",
        here.size(), job_.quorum.members(), job_.nodes.names(here));
  }
  if (job_.succession.defers(job_.configurations()) && job_.now >= job_.quorum.clear_from()) {
    return fmt::format("waiting with {} for the silent coordinator{}", job_.nodes.describe_attendance(),
                       job_.succession.may_have_finished(job_.configurations())
                           ? ", since the job may have finished"
                           : ", or for enough nodes to go on without it");
  }
  if (job_.phase == Phase::voting)
    return fmt::format("waiting for {} to answer", job_.nodes.names(voting_.ballot()->awaited));
  if (job_.phase == Phase::gathering) {
    if (job_.now < job_.quorum.clear_from()) {
      return fmt::format("waiting {} more, until the silent nodes must have stopped their workers",
                         format_duration(job_.quorum.clear_from() - job_.now));
    }
    if (job_.held && std::ranges::count(job_.group, id) == 0)
      return fmt::format("the job has failed, and waits {} more for `ddplaunch restart`",
                         format_duration(job_.not_before - job_.now));
    if (job_.now < job_.not_before && give_up_at_ == kNever) return {};  // AttemptOver has announced the delay.
    const auto then = give_up_at_ != kNever
                          ? fmt::format("giving up in {}", format_duration(give_up_at_ - job_.now))
                          : fmt::format("starting in {} unless more come", format_duration(last_call_ends_ - job_.now));
    return fmt::format("waiting with {}; {}", job_.nodes.describe_attendance(), then);
  }
  if (!job_.round.members.contains(id)) {
    if (std::ssize(job_.group) >= job_.rules.max_nodes || !job_.round.finished.empty()) {
      return fmt::format("standing by as a spare: the job runs on {}", count_of(std::ssize(job_.group), "node"));
    }
    const bool more_may_come = last_call_ends_ != kNever;
    return fmt::format("joining the running job{}",
                       more_may_come ? fmt::format(" in {}", format_duration(last_call_ends_ - job_.now)) : "");
  }
  if (job_.phase == Phase::opening_store)
    return fmt::format("waiting for {} to open the store", job_.nodes.names({job_.group.front()}));
  if (job_.round.busy.contains(id)) return {};
  return fmt::format("waiting for the workers on {}{}", job_.nodes.names(job_.round.busy),
                     job_.phase == Phase::running ? " to finish" : " to stop");
}

}  // namespace ddp::protocol
