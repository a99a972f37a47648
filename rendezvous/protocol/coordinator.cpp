#include "rendezvous/protocol/coordinator.hpp"

#include <algorithm>
#include <csignal>

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "rendezvous/protocol/ranking.hpp"

namespace ddp::protocol {
namespace {

constexpr std::size_t kAddressesPerMessage = 2000;
constexpr int kMostSeniority = 1 << 29;

void extend(std::vector<int>& ranks, const std::vector<int>& more) {
  ranks.insert(ranks.end(), more.begin(), more.end());
}

}  // namespace

Coordinator::Coordinator(Settings settings, TimePoint now)
    : rules_(std::move(settings.rules)),
      identity_(std::move(settings.identity)),
      standalone_(settings.standalone),
      hears_from_past_by_(settings.hears_from_past_by),
      nodes_(rules_),
      quorum_(identity_, standalone_, now),
      succession_(identity_),
      suspension_(rules_.ping_interval(), now),
      restarts_(rules_.max_restarts, rules_.max_restart_delay),
      now_(now) {
  settle();
}

void Coordinator::receive(LinkId link, const Message& message, TimePoint now) {
  catch_up(now);
  const auto from = nodes_.on_link(link);
  if (!from) {
    if (const auto* join = std::get_if<Join>(&message)) on_join(link, *join);
  } else if (phase_ != Phase::ended && !dismissed_.contains(*from)) {
    on_message(*from, message);
  }
  settle();
}

void Coordinator::on_message(NodeId from, const Message& message) {
  const auto is_busy_in = [&](int attempt) { return attempt == attempt_ && round_.busy.contains(from); };
  std::visit(Overloaded{
                 [&](const Ping& ping) { on_ping(from, ping); },
                 [&](const Confirm& confirm) { on_confirm(from, confirm); },
                 [&](const Inquire&) {
                   if (auto text = waiting_for(from); !text.empty()) send(from, Notice{Notice::Level::waiting, text});
                 },
                 [&](const StoreOpened& store) {
                   if (phase_ == Phase::opening_store && from == group_.front() && store.attempt == attempt_) {
                     on_store_opened(store);
                   }
                 },
                 [&](const Failing& failing) {
                   if (is_busy_in(failing.attempt)) stop_attempt(Stop::for_failure(failing.blames_peer));
                 },
                 [&](const Done& done) {
                   if (holders_.contains(from)) succession_.note(done);
                   if (is_busy_in(done.attempt)) on_done(from, done);
                 },
                 [&](const Abort& abort) {
                   if (phase_ == Phase::running && abort.attempt == attempt_) on_abort(abort);
                 },
                 [&](const Post& post) { relay(from, post); },
                 [&](const Withdraw& withdraw) { on_withdraw(from, withdraw.reason); },
                 [&](const Leave& leave) { on_leave(from, leave); },
                 [](const auto&) {},
             },
             message);
}

void Coordinator::disconnected(LinkId link, LinkEnd how, TimePoint now) {
  catch_up(now);
  const auto id = nodes_.on_link(link);
  if (!id) return;
  if (how == LinkEnd::closed) {
    lose(*id, "closed its connection", true);
  } else {
    nodes_.detach(*id);
  }
  settle();
}

void Coordinator::note_deaths(const ConfigurationLog& configurations, TimePoint now) {
  catch_up(now);
  for (const auto& configuration : configurations.all()) quorum_.note_deaths(configuration);
  settle();
}

void Coordinator::abandon(Verdict verdict, TimePoint now) {
  catch_up(now);
  if (!verdict_) verdict_ = std::move(verdict);
  stop_attempt({.signal = SIGKILL});
  settle();
}

bool Coordinator::may_step_down(TimePoint now) const {
  if (configurations().latest() == nullptr) return phase_ == Phase::gathering;
  return !is_in_charge(now) && now >= nodes_.leases_end();
}

int Coordinator::seniority() const {
  const auto* latest = configurations().latest();
  if (latest == nullptr) return 0;
  return std::min(latest->number, kMostSeniority) * 2 + (latest->author == identity_ ? 1 : 0);
}

void Coordinator::advance(TimePoint now) {
  catch_up(now);
  const auto silent = nodes_.advance(now_);
  settle();
  for (const NodeId id : silent) report_silence(id);
}

TimePoint Coordinator::next_deadline() const {
  if (phase_ == Phase::ended) return kNever;
  const auto if_ahead = [this](TimePoint when) { return when > now_ ? when : kNever; };
  return std::min({nodes_.next_deadline(), if_ahead(not_before_), if_ahead(give_up_at_), if_ahead(last_call_ends_),
                   if_ahead(quorum_.lasts_until()), if_ahead(quorum_.clear_from()), if_ahead(redials_end_),
                   if_ahead(next_give_up_), keeps_configurations() ? suspension_.next_check() : kNever});
}

void Coordinator::on_store_opened(const StoreOpened& store) {
  std::vector<NodeInfo> nodes;
  nodes.reserve(group_.size());
  for (const NodeId id : group_) nodes.push_back(nodes_.info(id));
  round_.assignments = assign(nodes, {.attempt = attempt_,
                                      .restarts = restarts_.used(),
                                      .max_restarts = rules_.max_restarts,
                                      .store_port = store.port,
                                      .launcher_hosts_store = store.launcher_hosts_store,
                                      .leased = is_leased()});
  phase_ = Phase::running;
  round_.busy = round_.members;
  round_.started = now_;
  for (const auto& assignment : round_.assignments) {
    const NodeId id = group_[static_cast<std::size_t>(assignment.node_rank)];
    places_[id] = {attempt_, assignment.node_rank};
    grant(id);
    send(id, Start{assignment});
  }
}

void Coordinator::on_done(NodeId id, const Done& done) {
  const Outcome& outcome = done.outcome;
  round_.busy.erase(id);
  round_.last_done = now_;
  Outcome& total = round_.outcome;
  extend(total.finished, outcome.finished);
  extend(total.failed, outcome.failed);
  extend(total.stopped, outcome.stopped);
  extend(total.killed, outcome.killed);
  if (outcome.first_failure) {
    if (total.first_failure) total.first_failure->age = now_ - round_.failed_at;
    if (!total.first_failure || caused_earlier(*outcome.first_failure, *total.first_failure)) {
      total.first_failure = outcome.first_failure;
      round_.failed_at = now_ - outcome.first_failure->age;
      round_.failed_on = id;
    }
  }
  if (outcome.success()) {
    round_.finished.insert(id);
  } else {
    stop_attempt(Stop::for_failure(total.first_failure && total.first_failure->blames_peer));
  }
}

void Coordinator::on_abort(const Abort& abort) {
  if (abort.node_rank < 0 || abort.node_rank >= std::ssize(group_)) return;
  round_.outcome.first_failure = abort.failure;
  round_.failed_at = now_;
  round_.failed_on = group_[static_cast<std::size_t>(abort.node_rank)];
  stop_attempt(Stop::for_failure());
}

void Coordinator::relay(NodeId from, Post post) {
  if (!attempt_live()) return;
  const NodeId named = std::exchange(post.node, from);
  const auto deliver = [&](NodeId id) {
    if (round_.members.contains(id) && nodes_.contains(id)) send(id, post);
  };
  if (post.to == Post::To::all) {
    std::ranges::for_each(group_, deliver);
  } else {
    deliver(post.to == Post::To::one ? named : group_.front());
  }
}

/// Takes whatever steps the state now allows.
void Coordinator::settle() {
  if (phase_ == Phase::ended) return;
  judge_silence();
  if (phase_ == Phase::ended) return;
  consider_taking_over();
  release_holders();
  if (round_.resuming) finish_resuming();
  if (round_.resuming) return;
  if (phase_ == Phase::running) consider_growing();
  if (attempt_live()) {
    if (!round_.busy.empty()) return;
    conclude_attempt();
    return settle();
  }

  // A predecessor may have told some nodes its verdict, so all must get the same.
  if (const auto* verdict = configurations().verdict()) verdict_ = *verdict;
  if (phase_ == Phase::voting && (!verdict_ || ballot_->configuration.verdict)) advance_ballot();
  if (phase_ == Phase::gathering && !verdict_) gather();
  if (phase_ != Phase::ended && verdict_) close_job();
}

void Coordinator::gather() {
  dismiss_leavers();
  if (needs_news(now_)) {
    give_up_at_ = kNever;
    return;
  }
  const auto& available = nodes_.available();
  const auto here = std::ssize(available);
  if (hand_over_ && !can_hand_over()) {
    verdict_ = Verdict::stopped_by(hand_over_->signal, nodes_.info(*host_).name);
    return;
  }
  const bool has_run = !group_.empty() || configurations().enacted() != nullptr;
  // While the job waits, a majority of those that are here must be enough to carry it on.
  if (hand_over_ || (here < rules_.min_nodes && has_run && configuration_is_stale_ && is_elective())) {
    open_ballot({available.begin(), available.end()}, false);
    return;
  }
  if (here < rules_.min_nodes) {
    last_call_ends_ = kNever;
    if (give_up_at_ == kNever) give_up_at_ = now_ + rules_.join_timeout;
    if (now_ >= give_up_at_) {
      decide(Verdict::abandoned(
          fmt::format("gave up after {} with {}. Start the other nodes, or raise join_timeout in --rdzv-conf.",
                      format_duration(rules_.join_timeout), nodes_.describe_attendance())));
    }
    return;
  }
  give_up_at_ = kNever;
  // A job that has run goes on at once with those that it has.
  if (last_call_ends_ == kNever || has_run) {
    last_call_ends_ = has_run ? now_ : std::max(now_ + rules_.last_call, hears_from_past_by_);
  }
  if ((here >= rules_.max_nodes || now_ >= last_call_ends_) && now_ >= not_before_) form_group();
}

/// Training goes on through the last call, so that nodes which arrive together cost one interruption.
void Coordinator::consider_growing() {
  const auto here = nodes_.responsive();
  const auto running = std::ssize(group_);
  if (!is_in_charge(now_) || here <= running || running >= rules_.max_nodes || !round_.finished.empty()) {
    last_call_ends_ = kNever;
    return;
  }
  if (last_call_ends_ == kNever) last_call_ends_ = now_ + rules_.last_call;
  if (here < rules_.max_nodes && now_ < last_call_ends_) return;
  auto newcomers = nodes_.available();
  std::erase_if(newcomers, [this](NodeId id) { return round_.members.contains(id); });
  round_.change = fmt::format("{} joined", nodes_.names(newcomers));
  stop_attempt({.signal = SIGTERM});
}

void Coordinator::form_group() {
  // The survivors are those of the last attempt that any node here has had a part in, in the order that they had.
  std::map<std::pair<int, int>, NodeId> by_place;
  for (const auto& [id, place] : places_) {
    if (nodes_.available().contains(id)) by_place.try_emplace({-place.attempt, place.node_rank}, id);
  }
  std::vector<NodeId> candidates;
  for (const auto& [place, id] : by_place) {
    if (place.first == by_place.begin()->first.first) candidates.push_back(id);
  }
  const auto survivors = candidates.size();
  group_.clear();
  round_ = {.members = {candidates.begin(), candidates.end()}};
  for (const NodeId id : nodes_.available()) {
    if (std::ssize(candidates) < rules_.max_nodes && round_.members.insert(id).second) candidates.push_back(id);
  }
  std::vector<NodeInfo> nodes;
  nodes.reserve(candidates.size());
  for (const NodeId id : candidates) nodes.push_back(nodes_.info(id));
  for (const auto index : rank_order(nodes, survivors)) group_.push_back(candidates[index]);

  last_call_ends_ = kNever;
  keeps_configurations() ? open_ballot(group_, true) : open_store();
}

void Coordinator::open_store() {
  phase_ = Phase::opening_store;
  order_store();
}

void Coordinator::order_store() {
  std::set<std::string> addresses;
  for (const NodeId id : group_) addresses.insert(nodes_.info(id).addresses.begin(), nodes_.info(id).addresses.end());
  while (!addresses.empty()) {
    Admit admit;
    while (!addresses.empty() && admit.addresses.size() < kAddressesPerMessage) {
      admit.addresses.push_back(std::move(addresses.extract(addresses.begin()).value()));
    }
    send(group_.front(), std::move(admit));
  }
  send(group_.front(), OpenStore{attempt_});
}

/// For an attempt that another coordinator's configuration has overtaken.
void Coordinator::void_attempt() {
  for (const NodeId id : round_.members) {
    if (nodes_.contains(id)) holders_[id] = attempt_;
  }
  round_ = {.leavers = std::move(round_.leavers)};
  phase_ = Phase::gathering;
}

void Coordinator::stop_attempt(Stop stop) {
  if (phase_ == Phase::running) {
    round_.stopped_by_failure = stop.after_failure;
  } else if (phase_ != Phase::stopping || !round_.stop.await_cause || stop.await_cause) {
    return;
  }
  phase_ = Phase::stopping;
  round_.stop = stop;
  last_call_ends_ = kNever;
  for (const NodeId id : round_.busy) send(id, stop);
}

void Coordinator::conclude_attempt() {
  auto& failure = round_.outcome.first_failure;
  if (failure && (!round_.stopped_by_failure || failure->after_stop)) failure.reset();  // Our own stop caused it.
  explain_lost_peer(round_.outcome);
  const bool is_final = failure && !failure->final_because.empty() && !failure->blames_peer;

  if (round_.outcome.success() && !round_.incomplete) {
    decide({.kind = Verdict::Kind::succeeded});
  } else if (verdict_) {
    // A signal that cuts short the stop after a failure must not hide that failure.
    if (verdict_->kind != Verdict::Kind::stopped) failure.reset();
    if (failure) verdict_->kind = Verdict::Kind::worker_failed;
    verdict_->cause = failure;
    verdict_->others = describe_others(round_.outcome);
    decide(*verdict_);
  } else if (failure && (round_.change.empty() || is_final)) {
    restart_or_fail();
  } else {
    // Workers often notice a lost peer before we do, so their failures in such an attempt are free.
    next_round({.cause = failure, .reason = round_.change.empty() ? "the workers were stopped" : round_.change});
  }
}

void Coordinator::restart_or_fail() {
  const WorkerFailure cause = *round_.outcome.first_failure;
  if (const auto delay = cause.final_because.empty() ? restarts_.spend(now_ - round_.started) : std::nullopt) {
    not_before_ = now_ + *delay;
    replace_with_spare(round_.failed_on);
    next_round({.cause = cause, .delay = *delay});
    return;
  }
  const bool budget_left = restarts_.used() < rules_.max_restarts;
  decide({.kind = Verdict::Kind::worker_failed,
          .exit_status = cause.status.shell_status(),
          .reason = budget_left ? cause.final_because : "",
          .cause = cause,
          .others = describe_others(round_.outcome)});
}

void Coordinator::replace_with_spare(NodeId id) {
  if (!nodes_.contains(id) || std::ssize(nodes_.available()) <= rules_.max_nodes) return;
  const auto until = nodes_.add_fault(id, attempt_, now_);
  if (until <= now_) return;
  const auto text = fmt::format("{} keeps failing first, so a spare takes its place", describe(nodes_.info(id)));
  tell_host(Notice::Level::warning, text);
  if (id == host_) return;  // It must stay to coordinate, even when it is barred for good.
  if (until == kNever) {
    dismiss(id, Verdict::abandoned(fmt::format("{}, and it is excluded from the job", text)));
  } else {
    send(id, Notice{Notice::Level::warning, text});
  }
}

void Coordinator::next_round(AttemptOver over) {
  over.attempt = attempt_++;
  over.restarts = restarts_.used();
  over.max_restarts = rules_.max_restarts;
  dismiss_leavers();
  for (const NodeId id : group_) {
    if (nodes_.contains(id)) send(id, over);
  }
  last_over_ = std::move(over);
  round_ = {};
  phase_ = Phase::gathering;
}

void Coordinator::decide(Verdict verdict) {
  verdict_ = std::move(verdict);
  round_ = {};
  phase_ = Phase::gathering;
}

void Coordinator::close_job() {
  if (phase_ == Phase::voting && ballot_->configuration.verdict) return;
  if (configurations().verdict() == nullptr) verdict_->restarts = restarts_.used();
  ballot_.reset();
  decide(*verdict_);
  if (configurations().latest() == nullptr) {
    announce_verdict();
  } else if (!needs_news(now_)) {
    open_ballot({}, false);
  }
}

void Coordinator::announce_verdict() {
  for (const NodeId id : nodes_.all()) send(id, End{*verdict_});
  phase_ = Phase::ended;
}

std::string Coordinator::waiting_for(NodeId id) const {
  if (const auto until = nodes_.barred_until(id); until > now_) {
    if (until == kNever) return "this node kept failing first, and now only coordinates the job";
    return fmt::format("this node kept leaving or failing first, and may take part again in {}",
                       format_duration(until - now_));
  }
  if (!has_majority()) {
    const auto here = quorum_.supporters(now_);
    return fmt::format(
        "waiting with {} of the last {} members (here: {}); only a majority may go on, since the others may still be "
        "training",
        here.size(), quorum_.members(), nodes_.names(here));
  }
  if (succession_.defers(configurations()) && now_ >= quorum_.clear_from()) {
    return fmt::format("waiting with {} for the silent coordinator{}", nodes_.describe_attendance(),
                       succession_.may_have_finished(configurations()) ? ", since the job may have finished"
                                                                       : ", or for enough nodes to go on without it");
  }
  if (phase_ == Phase::voting) return fmt::format("waiting for {} to answer", nodes_.names(ballot_->awaited));
  if (phase_ == Phase::gathering) {
    if (now_ < quorum_.clear_from()) {
      return fmt::format("waiting {} more, until the silent nodes must have stopped their workers",
                         format_duration(quorum_.clear_from() - now_));
    }
    if (now_ < not_before_ && give_up_at_ == kNever) return {};  // AttemptOver has announced the delay.
    const auto then = give_up_at_ != kNever
                          ? fmt::format("giving up in {}", format_duration(give_up_at_ - now_))
                          : fmt::format("starting in {} unless more come", format_duration(last_call_ends_ - now_));
    return fmt::format("waiting with {}; {}", nodes_.describe_attendance(), then);
  }
  if (!round_.members.contains(id)) {
    if (std::ssize(group_) >= rules_.max_nodes || !round_.finished.empty()) {
      return fmt::format("standing by as a spare: the job runs on {}", count_of(std::ssize(group_), "node"));
    }
    const bool more_may_come = last_call_ends_ != kNever;
    return fmt::format("joining the running job{}",
                       more_may_come ? fmt::format(" in {}", format_duration(last_call_ends_ - now_)) : "");
  }
  if (phase_ == Phase::opening_store)
    return fmt::format("waiting for {} to open the store", nodes_.names({group_.front()}));
  if (round_.busy.contains(id)) return {};
  return fmt::format("waiting for the workers on {}{}", nodes_.names(round_.busy),
                     phase_ == Phase::running ? " to finish" : " to stop");
}

void Coordinator::send(NodeId to, Message message) {
  const auto link = nodes_.link_of(to);
  if (link && !dismissed_.contains(to)) outbox_.push_back({*link, std::move(message)});
}

/// Where no node hosts, the oldest that is not silent stands in.
void Coordinator::tell_host(Notice::Level level, std::string text) {
  const auto& nodes = nodes_.available();
  const auto oldest = std::ranges::find_if(nodes, [this](NodeId id) { return !reported_silent_.contains(id); });
  if (!host_ && oldest == nodes.end()) return;
  send(host_ ? *host_ : *oldest, Notice{level, std::move(text)});
}

}  // namespace ddp::protocol
