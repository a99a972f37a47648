// How a Coordinator takes nodes in and lets them go.

#include <algorithm>

#include "base/text.hpp"
#include "rendezvous/protocol/coordinator.hpp"

namespace ddp::protocol {
namespace {

/// Stands in the group for a node that has not resumed.
constexpr NodeId kNobody = ~NodeId{0};

bool shares_incarnation(const Join& join, const ConfigurationLog& configurations) {
  return !join.configurations.empty() && !configurations.all().empty() &&
         join.configurations.front().incarnation == configurations.all().front().incarnation;
}

}  // namespace

void Coordinator::on_join(LinkId link, const Join& join) {
  const auto known = nodes_.find(join.node.identity);
  const auto reply = [&](Message message) { outbox_.push_back({link, std::move(message)}); };
  if (phase_ == Phase::ended) {  // A stranger belongs to the next job on this endpoint.
    return reply(verdict_ && (known || shares_incarnation(join, configurations())) ? Message(End{*verdict_})
                                                                                   : Dropped{});
  }
  if (known && nodes_.is_stale(*known, join)) return reply(Detach{});
  if (known) {
    if (const auto old_link = nodes_.link_of(*known)) outbox_.push_back({*old_link, Detach{}});
  } else if (!add(link, join)) {
    return;
  }
  const NodeId id = known.value_or(link);
  learn_past(id, join);
  hear(id, true);
  nodes_.attach(id, link, join, now_);
  if (const auto dismissal = dismissed_.find(id); dismissal != dismissed_.end()) return reply(End{dismissal->second});

  // Before any lease, since a node with a lease must know of every configuration that is in force.
  if (const auto* base = configurations().base()) {
    Configuration copy = *base;
    copy.own_votes = 0;
    for (auto& contact : copy.contacts) contact.gone = false;
    send(id, std::move(copy));
  }
  const bool has_past = shares_incarnation(join, configurations());
  holders_.erase(id);
  if (join.resumes && !(has_past && resume(id, *join.last))) holders_[id] = join.last->attempt;
  release_holders();
  grant(id);
  if (ballot_ && (known ? ballot_->awaited.contains(id) : quorum_.votes(id))) ask(id);
  if (round_.members.contains(id)) repeat_orders(id, join);
  if (known) return;

  if (join.rules.max_restarts != rules_.max_restarts && !has_past) {
    send(
        id,
        Notice{Notice::Level::warning,
               fmt::format(
                   "the job has one restart budget, the coordinator's {}; this node's --max-restarts {} does not apply",
                   rules_.max_restarts, join.rules.max_restarts)});
  }
  if (!round_.members.contains(id) && (attempt_live() || !nodes_.available().contains(id))) {
    send(id, Notice{Notice::Level::waiting, waiting_for(id)});
  }
}

/// Returns false if the node is refused.
bool Coordinator::add(LinkId link, const Join& join) {
  using JobState = Workloads::JobState;
  const bool needs_nodes = round_.members.empty() || nodes_.responsive() < std::ssize(group_);
  const auto state = needs_nodes                             ? JobState::forming
                     : std::ssize(group_) < rules_.max_nodes ? JobState::running
                                                             : JobState::full;
  const auto mismatch = join.configurations.empty() ? nodes_.workloads().compare(join.node, state) : std::nullopt;
  auto refusal = nodes_.objection(join, now_);
  if (!refusal && mismatch && mismatch->is_refused) refusal = {mismatch->text, 1};
  if (refusal) {
    tell_host(Notice::Level::warning, fmt::format("refused a node: {}", refusal->reason));
    outbox_.push_back({link, std::move(*refusal)});
    return false;
  }
  if (mismatch) {
    tell_host(Notice::Level::warning, mismatch->text);
    outbox_.push_back({link, Notice{Notice::Level::warning, mismatch->text}});
  }
  nodes_.add(link, join.node, now_);
  if (join.node.hosts_coordinator()) host_ = link;
  return true;
}

void Coordinator::learn_past(NodeId id, const Join& join) {
  if (quorum_.admit(id, join, now_)) {
    configuration_is_stale_ = true;
    drop_ballot();
  }
  const auto* latest = configurations().latest();
  if (latest == nullptr) {
    if (join.has_waited) not_before_ = std::max(not_before_, hears_from_past_by_);
    return;
  }
  restarts_.used_at_least(latest->restarts);
  if (!round_.members.empty() && !ballot_ && latest->number > round_.configuration) void_attempt();
  if (!shares_incarnation(join, configurations())) return;
  succession_.note(join);
  if (!join.last) return;
  restarts_.used_at_least(join.last->restarts);
  if (!round_.members.contains(id)) places_[id] = {join.last->attempt, join.last->node_rank};
}

/// Returns whether the node has its place in the attempt in progress. After a restart of `ddplaunch serve`, this
/// rebuilds the attempt that ran, node by node.
bool Coordinator::resume(NodeId id, const Assignment& part) {
  if (round_.members.contains(id)) return attempt_live() && part.attempt == attempt_;
  const auto* enacted = configurations().enacted();
  if (!standalone_ || enacted == nullptr || enacted != configurations().latest() ||
      configurations().verdict() != nullptr || enacted->next_attempt != part.attempt + 1) {
    return false;
  }
  if (phase_ == Phase::gathering && group_.empty() && !verdict_) {
    attempt_ = part.attempt;
    group_.assign(static_cast<std::size_t>(part.node_count), kNobody);
    round_ = {.configuration = enacted->number, .started = now_, .resuming = true};
    phase_ = Phase::running;
    give_up_at_ = kNever;
  }
  const auto rank = static_cast<std::size_t>(part.node_rank);
  if (!round_.resuming || part.attempt != attempt_ || rank >= group_.size() || group_[rank] != kNobody) return false;
  group_[rank] = id;
  round_.members.insert(id);
  round_.busy.insert(id);
  return true;
}

void Coordinator::finish_resuming() {
  if (now_ < quorum_.clear_from()) return;
  const bool complete = round_.members.size() == group_.size();
  if (!complete && !quorum_.misses_nobody()) {
    const auto when = gains_by_giving_up() ? redials_end_ : round_.started + rules_.join_timeout;
    next_give_up_ = std::min(next_give_up_, when);
    if (now_ < when) return;
  }
  round_.resuming = false;
  if (complete && (attempt_stands() || round_.busy.empty())) return;
  round_.incomplete = true;
  if (round_.change.empty()) round_.change = "not every node came through the coordinator's restart";
  stop_attempt({.signal = SIGTERM});
}

/// Makes up for what a member of this round may have missed, or failed to tell, on its last link.
void Coordinator::repeat_orders(NodeId id, const Join& join) {
  if (phase_ == Phase::opening_store && id == group_.front()) order_store();
  if (!round_.busy.contains(id)) return;
  if (!join.last || join.last->attempt != attempt_ || !shares_incarnation(join, configurations())) {
    const auto rank = static_cast<std::size_t>(places_.at(id).node_rank);
    if (rank < round_.assignments.size()) send(id, Start{round_.assignments[rank]});
  } else if (!join.resumes) {
    if (round_.change.empty()) round_.change = fmt::format("{} had given the attempt up", describe(nodes_.info(id)));
    stop_attempt({.signal = SIGTERM});
    return on_done(id, {attempt_, {.stopped = {join.last->first_rank}}});
  } else if (join.done) {
    return on_done(id, *join.done);
  }
  if (phase_ == Phase::stopping) send(id, round_.stop);
}

/// Tells the nodes that are still in an earlier attempt that it is over, unless they are about to hear the verdict.
void Coordinator::release_holders() {
  if (holders_.empty() || verdict_ || configurations().verdict() != nullptr || succession_.defers(configurations()))
    return;
  for (const auto& [id, attempt] : std::exchange(holders_, {})) {
    const AttemptOver plain{.attempt = attempt,
                            .reason = "this node lost touch with the coordinator of its attempt",
                            .restarts = restarts_.used(),
                            .max_restarts = rules_.max_restarts};
    send(id, last_over_ && last_over_->attempt == attempt ? *last_over_ : plain);
  }
}

void Coordinator::on_leave(NodeId id, const Leave& leave) {
  verdict_is_urgent_ |= id == host_;
  const int signal = leave.signal;
  const NodeInfo& node = nodes_.info(id);
  const auto what_happened = fmt::format("{} left on {}", describe(node), signal_name(signal));
  if (id == host_ && !attempt_live() && needs_news(now_)) {  // It does not speak for the job yet.
    retire(Verdict::stopped_by(signal));
    return;
  }
  if (id == host_ && !verdict_ && !leave.ends_job && can_hand_over()) {
    hand_over_ = Verdict::stopped_by(signal);
    if (attempt_live() && round_.change.empty()) round_.change = what_happened;
    drop_ballot();
    depart(id, what_happened);
    stop_attempt({.signal = SIGTERM});
    return;
  }
  const bool needed = round_.members.contains(id) && !round_.finished.contains(id);
  if (id == host_ || leave.ends_job || (!rules_.replaceable && (needed || !attempt_live()))) {
    if (!verdict_) verdict_ = Verdict::stopped_by(signal, rules_.max_nodes > 1 ? node.name : "");
    stop_attempt({.signal = signal});
    return;
  }
  if (round_.leavers.emplace(id, Verdict::stopped_by(signal)).second) depart(id, what_happened);
}

/// Whether the job could go on at once without the host.
bool Coordinator::can_hand_over() const {
  auto others = nodes_.available();
  others.erase(*host_);
  return is_elective() && configurations().enacted() != nullptr && std::ssize(others) >= rules_.min_nodes &&
         std::ranges::any_of(others, [this](NodeId id) { return nodes_.info(id).listen_port != 0; });
}

/// Ends the host's part alone. The others see it go, and choose a successor.
void Coordinator::retire(Verdict hosts_verdict) {
  send(*host_, End{std::move(hosts_verdict)});
  verdict_.reset();
  phase_ = Phase::ended;
}

void Coordinator::on_withdraw(NodeId id, const std::string& reason) {
  if (round_.leavers.contains(id)) return;
  const auto what_happened = fmt::format("{} left, since {}", describe(nodes_.info(id)), reason);
  if (id != host_) round_.leavers.emplace(id, Verdict::abandoned(what_happened));
  depart(id, what_happened);
}

void Coordinator::lose(NodeId id, const std::string& how, bool is_dead) {
  const bool was_going = round_.leavers.contains(id) || dismissed_.contains(id);
  if (!was_going) depart(id, fmt::format("{} {}", describe(nodes_.info(id)), how), !is_dead);
  round_.leavers.erase(id);
  dismissed_.erase(id);
  holders_.erase(id);
  reported_silent_.erase(id);
  if (round_.busy.erase(id) != 0) round_.incomplete = true;
  if (ballot_) {
    ballot_->asked.erase(id);
    ballot_->awaited.erase(id);
  }
  if (host_ == id) host_.reset();
  places_.erase(id);
  quorum_.remove(id, is_dead);
  nodes_.remove(id);
}

/// The node takes no part in later attempts. If this one depends on it, this one ends.
void Coordinator::depart(NodeId id, const std::string& what_happened, bool may_return) {
  nodes_.mark_leaving(id);
  if (phase_ == Phase::ended) return;
  configuration_is_stale_ |= quorum_.votes(id);
  if (ballot_ && ballot_->votes.contains(id)) drop_ballot();
  const bool member = round_.members.contains(id);
  if (round_.finished.contains(id) && id != group_.front()) return;
  if (!rules_.replaceable && !verdict_ && (attempt_live() ? member : !may_return)) {
    verdict_ = Verdict::abandoned(fmt::format("{}, and the scheduler will start no replacement", what_happened));
  }
  if (!member) return;
  if (phase_ == Phase::opening_store) {
    next_round({.reason = what_happened});
    return;
  }
  if (has_majority()) nodes_.add_fault(id, attempt_, now_);  // Otherwise the fault is likely on this side.
  if (round_.change.empty()) round_.change = what_happened;
  stop_attempt({.signal = SIGTERM});
}

void Coordinator::dismiss(NodeId id, Verdict verdict) {
  send(id, End{verdict});
  nodes_.mark_leaving(id);
  dismissed_.emplace(id, std::move(verdict));
}

void Coordinator::dismiss_leavers() {
  for (auto& [id, verdict] : std::exchange(round_.leavers, {})) dismiss(id, std::move(verdict));
}

}  // namespace ddp::protocol
