#include "rendezvous/protocol/coordinator/attempts.hpp"

#include <algorithm>
#include <utility>

#include "rendezvous/protocol/ranking.hpp"

namespace ddp::protocol {
namespace {

constexpr std::size_t kAddressesPerMessage = 2000;

void extend(std::vector<int>& ranks, const std::vector<int>& more) {
  ranks.insert(ranks.end(), more.begin(), more.end());
}

}  // namespace

void Attempts::open_store() {
  job_.phase = Phase::opening_store;
  order_store();
}

void Attempts::order_store() {
  std::set<std::string> addresses;
  for (const NodeId id : job_.group)
    addresses.insert(job_.nodes.info(id).addresses.begin(), job_.nodes.info(id).addresses.end());
  while (!addresses.empty()) {
    Admit admit;
    while (!addresses.empty() && admit.addresses.size() < kAddressesPerMessage) {
      admit.addresses.push_back(std::move(addresses.extract(addresses.begin()).value()));
    }
    job_.send(job_.group.front(), std::move(admit));
  }
  job_.send(job_.group.front(), OpenStore{job_.attempt});
}

void Attempts::on_store_opened(const StoreOpened& store) {
  std::vector<NodeInfo> nodes;
  nodes.reserve(job_.group.size());
  for (const NodeId id : job_.group) nodes.push_back(job_.nodes.info(id));
  job_.round.assignments = assign(nodes, {.attempt = job_.attempt,
                                          .restarts = job_.restarts.used(),
                                          .max_restarts = job_.rules.max_restarts,
                                          .store_port = store.port,
                                          .launcher_hosts_store = store.launcher_hosts_store,
                                          .leased = job_.is_leased()});
  job_.phase = Phase::running;
  job_.round.busy = job_.round.members;
  job_.round.started = job_.now;
  for (const auto& assignment : job_.round.assignments) {
    const NodeId id = job_.group[static_cast<std::size_t>(assignment.node_rank)];
    job_.places[id] = {job_.attempt, assignment.node_rank};
    job_.grant(id);
    job_.send(id, Start{assignment});
  }
}

void Attempts::on_done(NodeId id, const Done& done) {
  const Outcome& outcome = done.outcome;
  job_.round.busy.erase(id);
  job_.round.last_done = job_.now;
  Outcome& total = job_.round.outcome;
  extend(total.finished, outcome.finished);
  extend(total.failed, outcome.failed);
  extend(total.stopped, outcome.stopped);
  extend(total.killed, outcome.killed);
  if (!total.handled_error) total.handled_error = outcome.handled_error;
  if (outcome.first_failure) {
    if (total.first_failure) total.first_failure->age = job_.now - job_.round.failed_at;
    if (!total.first_failure || caused_earlier(*outcome.first_failure, *total.first_failure)) {
      total.first_failure = outcome.first_failure;
      job_.round.failed_at = job_.now - outcome.first_failure->age;
      job_.round.failed_on = id;
    }
  }
  if (outcome.success()) {
    job_.round.finished.insert(id);
  } else {
    stop(Stop::for_failure(total.first_failure && total.first_failure->blames_peer));
  }
}

void Attempts::on_abort(const Abort& abort) {
  if (abort.node_rank < 0 || abort.node_rank >= std::ssize(job_.group)) return;
  job_.round.outcome.first_failure = abort.failure;
  job_.round.failed_at = job_.now;
  job_.round.failed_on = job_.group[static_cast<std::size_t>(abort.node_rank)];
  stop(Stop::for_failure());
}

void Attempts::relay(NodeId from, Post post) {
  if (!job_.attempt_live()) return;
  const NodeId named = std::exchange(post.node, from);
  const auto deliver = [&](NodeId id) {
    if (job_.round.members.contains(id) && job_.nodes.contains(id)) job_.send(id, post);
  };
  if (post.to == Post::To::all) {
    std::ranges::for_each(job_.group, deliver);
  } else {
    deliver(post.to == Post::To::one ? named : job_.group.front());
  }
}

void Attempts::stop(Stop order) {
  if (job_.phase == Phase::running) {
    job_.round.stopped_by_failure = order.after_failure;
  } else if (job_.phase != Phase::stopping || !job_.round.stop.await_cause || order.await_cause) {
    return;
  }
  job_.phase = Phase::stopping;
  job_.round.stop = order;
  for (const NodeId id : job_.round.busy) job_.send(id, order);
}

/// For an attempt that another coordinator's configuration has overtaken.
void Attempts::annul() {
  for (const NodeId id : job_.round.members) {
    if (job_.nodes.contains(id)) job_.holders[id] = job_.attempt;
  }
  job_.round = {.leavers = std::move(job_.round.leavers)};
  job_.phase = Phase::gathering;
}

void Attempts::conclude() {
  auto& failure = job_.round.outcome.first_failure;
  if (failure && (!job_.round.stopped_by_failure || failure->after_stop)) failure.reset();  // Our own stop caused it.
  explain_lost_peer(job_.round.outcome);
  const bool is_final = failure && !failure->final_because.empty() && !failure->blames_peer;

  if (job_.round.outcome.success() && !job_.round.incomplete) {
    decide({.kind = Verdict::Kind::succeeded});
  } else if (job_.verdict) {
    // A signal that cuts short the stop after a failure must not hide that failure.
    if (job_.verdict->kind != Verdict::Kind::stopped) failure.reset();
    if (failure) job_.verdict->kind = Verdict::Kind::worker_failed;
    job_.verdict->cause = failure;
    job_.verdict->others = describe_others(job_.round.outcome);
    decide(*job_.verdict);
  } else if (failure && (job_.round.change.empty() || is_final)) {
    restart_or_fail();
  } else {
    // Workers often notice a lost peer before we do, so their failures in such an attempt are free.
    next_round(
        {.cause = failure, .reason = job_.round.change.empty() ? "the workers were stopped" : job_.round.change});
  }
}

void Attempts::restart_or_fail() {
  const WorkerFailure cause = *job_.round.outcome.first_failure;
  const auto delay = cause.final_because.empty() ? job_.restarts.spend(job_.now - job_.round.started) : std::nullopt;
  if (delay) {
    job_.not_before = job_.now + *delay;
    replace_with_spare(job_.round.failed_on);
    next_round({.cause = cause, .delay = *delay});
    return;
  }
  const bool budget_left = job_.restarts.used() < job_.rules.max_restarts;
  const Verdict failed{.kind = Verdict::Kind::worker_failed,
                       .exit_status = cause.status.shell_status(),
                       .reason = budget_left ? cause.final_because : "",
                       .cause = cause,
                       .others = describe_others(job_.round.outcome),
                       .restarts = job_.restarts.used()};
  if (job_.rules.hold == Duration::zero()) return decide(failed);
  job_.held = failed;
  job_.not_before = job_.now + job_.rules.hold;
  next_round({.cause = cause, .delay = job_.rules.hold, .held = failed});
}

void Attempts::on_restart(const Restart& restart) {
  if (job_.verdict) return;
  if (job_.attempt_live() && restart.attempt.value_or(job_.attempt) == job_.attempt) {
    if (job_.round.change.empty()) job_.round.change = restart.reason;
    return stop({.signal = SIGTERM});
  }
  if (job_.held) {
    for (const NodeId id : job_.nodes.available()) job_.send(id, Notice::info("{}; starting again", restart.reason));
  }
  job_.held.reset();
  job_.not_before = std::min(job_.not_before, job_.now);
}

void Attempts::replace_with_spare(NodeId id) {
  if (!job_.nodes.contains(id) || std::ssize(job_.nodes.available()) <= job_.rules.max_nodes) return;
  const auto until = job_.nodes.add_fault(id, job_.attempt, job_.now);
  if (until <= job_.now) return;
  const auto text = fmt::format("{} keeps failing first, so a spare takes its place", describe(job_.nodes.info(id)));
  job_.tell_host(Notice::warning("{}", text));
  if (id == job_.host) return;  // It must stay to coordinate, even when it is barred for good.
  if (until == kNever) {
    job_.dismiss(id, Verdict::abandoned(fmt::format("{}, and it is excluded from the job", text)));
  } else {
    job_.send(id, Notice{Notice::Level::warning, text});
  }
}

void Attempts::next_round(AttemptOver over) {
  over.attempt = job_.attempt;
  ++job_.attempt;
  over.restarts = job_.restarts.used();
  over.max_restarts = job_.rules.max_restarts;
  job_.dismiss_leavers();
  for (const NodeId id : job_.group) {
    if (job_.nodes.contains(id)) job_.send(id, over);
  }
  last_over_ = std::move(over);
  job_.round = {};
  job_.phase = Phase::gathering;
}

void Attempts::decide(Verdict verdict) {
  job_.verdict = std::move(verdict);
  job_.round = {};
  job_.phase = Phase::gathering;
}

/// Tells the nodes that are still in an earlier attempt that it is over, unless they are about to hear the verdict.
void Attempts::release_holders() {
  if (job_.holders.empty() || job_.verdict || job_.configurations().verdict() != nullptr ||
      job_.succession.defers(job_.configurations()))
    return;
  for (const auto& [id, attempt] : job_.holders) {
    const AttemptOver plain{.attempt = attempt,
                            .reason = "this node lost contact with the coordinator of its attempt",
                            .restarts = job_.restarts.used(),
                            .max_restarts = job_.rules.max_restarts};
    job_.send(id, last_over_ && last_over_->attempt == attempt ? *last_over_ : plain);
  }
  job_.holders.clear();
}

}  // namespace ddp::protocol
