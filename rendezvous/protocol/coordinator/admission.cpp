#include "rendezvous/protocol/coordinator/admission.hpp"

#include <algorithm>
#include <csignal>

namespace ddp::protocol {
namespace {

/// Stands in the group for a node that has not resumed.
constexpr NodeId kNobody = ~NodeId{0};

bool shares_incarnation(const Join& join, const ConfigurationLog& configurations) {
  return !join.configurations.empty() && !configurations.all().empty() &&
         join.configurations.front().incarnation == configurations.all().front().incarnation;
}

}  // namespace

void Admission::on_join(LinkId link, const Join& join) {
  const auto known = job_.nodes.find(join.node.identity);
  const auto reply = [&](Message message) { job_.outbox.push_back({link, std::move(message)}); };
  if (job_.phase == Phase::ended) {  // A stranger belongs to the next job on this endpoint.
    return reply(job_.verdict && (known || shares_incarnation(join, job_.configurations()))
                     ? Message(End{*job_.verdict})
                     : Dropped{});
  }
  if (known && job_.nodes.is_stale(*known, join)) return reply(Detach{});
  if (known) {
    if (const auto old_link = job_.nodes.link_of(*known)) job_.outbox.push_back({*old_link, Detach{}});
  } else if (!add(link, join)) {
    return;
  }
  const NodeId id = known.value_or(link);
  learn_past(id, join);
  liveness_.on_heard(id, true);
  job_.nodes.attach(id, link, join, job_.now);
  if (const auto dismissal = job_.dismissed.find(id); dismissal != job_.dismissed.end())
    return reply(End{dismissal->second});

  // Before any lease, since a node with a lease must know of every configuration that is in force.
  if (const auto* base = job_.configurations().base()) {
    Configuration copy = *base;
    copy.own_votes = 0;
    for (auto& contact : copy.contacts) contact.gone = false;
    job_.send(id, std::move(copy));
  }
  const bool has_past = shares_incarnation(join, job_.configurations());
  job_.holders.erase(id);
  if (join.resumes && !(has_past && resume(id, *join.last))) job_.holders[id] = join.last->attempt;
  attempts_.release_holders();
  job_.grant(id);
  if (voting_.ballot() && (known ? voting_.ballot()->awaited.contains(id) : job_.quorum.votes(id)))
    voting_.send_ballot(id);
  if (job_.round.members.contains(id)) repeat_orders(id, join);
  if (known) return;

  if (join.rules.max_restarts != job_.rules.max_restarts && !has_past) {
    job_.send(id, Notice::warning("the job has one restart budget, the coordinator's {}; this node's "
                                  "--max-restarts {} does not apply",
                                  job_.rules.max_restarts, join.rules.max_restarts));
  }
  if (!job_.round.members.contains(id) && (job_.attempt_live() || !job_.nodes.available().contains(id))) {
    job_.send(id, Notice{Notice::Level::waiting, gathering_.describe_wait(id)});
  }
}

/// Returns false if the node is refused.
bool Admission::add(LinkId link, const Join& join) {
  using enum Workloads::JobState;
  const bool needs_nodes = job_.round.members.empty() || job_.nodes.responsive() < std::ssize(job_.group);
  const auto state = needs_nodes ? forming : std::ssize(job_.group) < job_.rules.max_nodes ? running : full;
  const auto mismatch = join.configurations.empty() ? job_.nodes.workloads().compare(join.node, state) : std::nullopt;
  auto refusal = job_.nodes.objection(join, job_.now);
  if (!refusal && mismatch && mismatch->is_refused) refusal = {mismatch->text, 1};
  if (refusal) {
    job_.tell_host(Notice::warning("refused a node: {}", refusal->reason));
    job_.outbox.push_back({link, std::move(*refusal)});
    return false;
  }
  if (mismatch) {
    job_.tell_host(Notice::warning("{}", mismatch->text));
    job_.outbox.push_back({link, Notice{Notice::Level::warning, mismatch->text}});
  }
  job_.nodes.add(link, join.node, job_.now);
  if (join.node.hosts_coordinator()) job_.host = link;
  return true;
}

void Admission::learn_past(NodeId id, const Join& join) {
  if (job_.quorum.admit(id, join, job_.now)) {
    voting_.mark_stale();
    voting_.drop();
  }
  const auto* latest = job_.configurations().latest();
  if (latest == nullptr) {
    if (join.has_waited) job_.not_before = std::max(job_.not_before, job_.hears_from_past_by);
    return;
  }
  job_.restarts.used_at_least(latest->restarts);
  if (!job_.round.members.empty() && !voting_.ballot() && latest->number > job_.round.configuration) attempts_.annul();
  if (!shares_incarnation(join, job_.configurations())) return;
  job_.succession.note(join);
  if (!join.last) return;
  job_.restarts.used_at_least(join.last->restarts);
  if (!job_.round.members.contains(id)) job_.places[id] = {join.last->attempt, join.last->node_rank};
}

/// Returns whether the node has its place in the attempt in progress. After a restart of `ddplaunch serve`, this
/// rebuilds the attempt that ran, node by node.
bool Admission::resume(NodeId id, const Assignment& part) {
  if (job_.round.members.contains(id)) return job_.attempt_live() && part.attempt == job_.attempt;
  const auto* enacted = job_.configurations().enacted();
  if (!job_.standalone || enacted == nullptr || enacted != job_.configurations().latest() ||
      job_.configurations().verdict() != nullptr || enacted->next_attempt != part.attempt + 1) {
    return false;
  }
  if (job_.phase == Phase::gathering && job_.group.empty() && !job_.verdict) {
    job_.attempt = part.attempt;
    job_.group.assign(static_cast<std::size_t>(part.node_count), kNobody);
    job_.round = {.configuration = enacted->number, .started = job_.now, .resuming = true};
    job_.phase = Phase::running;
    gathering_.cancel_join_timeout();
  }
  const auto rank = static_cast<std::size_t>(part.node_rank);
  if (!job_.round.resuming || part.attempt != job_.attempt || rank >= job_.group.size() || job_.group[rank] != kNobody)
    return false;
  job_.group[rank] = id;
  job_.round.members.insert(id);
  job_.round.busy.insert(id);
  return true;
}

/// Makes up for what a member of this round may have missed, or failed to tell, on its last link.
void Admission::repeat_orders(NodeId id, const Join& join) {
  if (job_.phase == Phase::opening_store && id == job_.group.front()) attempts_.order_store();
  if (!job_.round.busy.contains(id)) return;
  if (!join.last || join.last->attempt != job_.attempt || !shares_incarnation(join, job_.configurations())) {
    const auto rank = static_cast<std::size_t>(job_.places.at(id).node_rank);
    if (rank < job_.round.assignments.size()) job_.send(id, Start{job_.round.assignments[rank]});
  } else if (!join.resumes) {
    if (job_.round.change.empty())
      job_.round.change = fmt::format("{} had abandoned the attempt", describe(job_.nodes.info(id)));
    attempts_.stop({.signal = SIGTERM});
    return attempts_.on_done(id, {job_.attempt, {.stopped = {join.last->first_rank}}});
  } else if (join.done) {
    return attempts_.on_done(id, *join.done);
  }
  if (job_.phase == Phase::stopping) job_.send(id, job_.round.stop);
}

}  // namespace ddp::protocol
