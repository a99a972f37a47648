#include "rendezvous/protocol/member.hpp"

#include <algorithm>
#include <csignal>

#include "base/overloaded.hpp"

namespace ddp::protocol {

/// After a suspension a lease comes back within two round trips, once the other nodes have woken too.
constexpr Duration kTimeToRegainLease = 3s;

Member::Member(Settings settings, std::string endpoint, TimePoint now)
    : settings_(std::move(settings)),
      endpoint_(std::move(endpoint)),
      started_(now),
      now_(now),
      suspension_(settings_.rules.ping_interval(), now),
      give_up_at_(now + settings_.rules.join_timeout) {
  reminder_.start(now_);
}

const JobRules& Member::rules() const {
  const auto* latest = configurations_.latest();
  return latest != nullptr ? latest->rules : settings_.rules;
}

bool Member::is_bound(TimePoint now) const {
  const auto* latest = configurations_.latest();
  return now < bound_until_ && latest != nullptr && latest->elective;
}

bool Member::may_be_left_behind() const {
  const auto* enacted = configurations_.enacted();
  if (enacted == nullptr || past_.ended().contains(enacted->author)) return true;
  if (configurations_.verdict() != nullptr) return !leader_.is_local;
  if (attempt_) return !attempt_->is_healthy();
  // Before its first attempt, the job may be waiting for this very node.
  return last_ || (stage_ < Stage::established && enacted->own_votes == 0);
}

void Member::set_listener(std::string address, std::uint16_t port, std::set<std::string> addresses) {
  settings_.node.addresses = std::move(addresses);
  settings_.node.own_address = std::move(address);
  settings_.node.listen_port = port;
}

void Member::join(Leader leader, TimePoint now) {
  catch_up(now);
  if (leader.term != leader_.term) release();
  leader_ = std::move(leader);
  heartbeat_.open(rules().ping_interval(), now_);
  send(Join{.node = settings_.node,
            .number = joins_++,
            .rules = settings_.rules,
            .configurations = configurations_.all(),
            .ended_terms = past_.ended(),
            .old_leases_left = past_.leases_left(configurations_, now_),
            .is_current = lease_end_ || past_.was_vacant_since_lease(now_),
            .has_waited = now_ - started_ >= kTimeToHearFromPast,
            .last = last_,
            .resumes = attempt_ && last_,
            .done = attempt_ ? attempt_->done : std::nullopt});
  past_.end_vacancy();
  if (attempt_) {
    for (const auto& complaint : attempt_->complaints) actions_.emplace_back(Send{complaint});
  }
  if (withdrawal_) send(*withdrawal_);
  if (departure_) send(*departure_);
}

void Member::hang_up() {
  if (!is_linked()) return;
  heartbeat_.close();
  withheld_.reset();
  actions_.emplace_back(HangUp{});
}

void Member::saw_endpoint_closed(TimePoint now) {
  catch_up(now);
  past_.note_vacancy(lease_end_.has_value(), now);
}

void Member::saw_gone(const std::string& identity, TimePoint now) {
  catch_up(now);
  // While it has a lease no configuration can be enacted without this node. Later, the dead may have voted for one.
  const auto* latest = configurations_.latest();
  if (lease_end_ || (latest != nullptr && !latest->elective)) configurations_.note_gone(identity);
}

void Member::coordinator_crashed(TimePoint now) {
  catch_up(now);
  if (stage_ >= Stage::ending || past_.crashed() == leader_.term) return;
  past_.note_crash(leader_.term);
  lose_link("it closed the connection");
  if (is_bound(now_)) past_.set_leases_end(now_ + rules().longest_lease());
  const auto what_happened = fmt::format("the coordinator at {} closed the connection", leader_.place);
  if (was_served()) {
    warn_of_silence(what_happened);
  } else if (!rules().replaceable) {
    decide(reason_to_give_up());
  } else if (!attempt_ || attempt_->term == leader_.term) {
    end_attempt(what_happened);
  }
  settle();
}

void Member::coordinator_stepped_down(TimePoint now) {
  catch_up(now);
  if (stage_ >= Stage::ending) return;
  const auto authored = [this](const Configuration& configuration) { return configuration.author == leader_.term; };
  if (std::ranges::any_of(configurations_.all(), authored)) past_.note_step_down(leader_.term);
  on_dropped();
  settle();
}

void Member::lose_hope(TimePoint now) {
  // A node that has only heard of that run may found the next.
  if (stage_ < Stage::established && !last_ && configurations_.latest()->own_votes == 0) {
    configurations_ = {};
  } else if (give_up_at_ != kNever && !is_bound(now)) {
    give_up_at_ = std::min(give_up_at_, now + rules().keep_alive_time());
  }
}

void Member::receive(const Message& message, TimePoint now) {
  catch_up(now);
  if (!is_linked() || stage_ >= Stage::ending) return;
  heartbeat_.hear(now_);
  std::visit(Overloaded{
                 [&](const Pong& pong) { on_pong(pong); },
                 [&](const Configuration& configuration) { on_configuration(configuration); },
                 [&](const Notice& notice) { actions_.emplace_back(notice); },
                 [&](const Post& post) { actions_.emplace_back(post); },
                 [&](const Admit& admit) { actions_.emplace_back(admit); },
                 [&](const OpenStore& open) {
                   holds_store_ = true;
                   actions_.emplace_back(open);
                 },
                 [&](const Start& start) { on_start(start); },
                 [&](const Stop& stop) { change(Event::stop_wanted, stop); },
                 [&](const AttemptOver& over) {
                   end_attempt(over);
                   if (!attempt_) actions_.emplace_back(over);
                 },
                 [&](const Detach&) { disconnected(LinkEnd::broken, now); },
                 [&](const Dropped&) { on_dropped(); },
                 [&](const Refusal& refusal) {
                   decide(Verdict::abandoned(fmt::format("cannot join: {}", refusal.reason), refusal.exit_status));
                 },
                 [&](const End& end) { decide(end.verdict); },
                 [](const auto&) {},
             },
             message);
  settle();
}

void Member::on_pong(const Pong& pong) {
  stage_ = std::max(stage_, Stage::admitted);
  const TimePoint end = heartbeat_.on_pong(pong, now_);
  if (is_alone()) {  // Nobody could take its place.
    give_up_at_ = kNever;
    return;
  }
  suspension_ = {std::max(pong.interval, rules().ping_interval()), now_};
  if (!leader_.is_local) bound_until_ = std::max(bound_until_, now_ + pong.promise);
  const bool stands = attempt_ && !attempt_->over && pong.attempt == attempt_->assignment.attempt;
  if (stands && warned_of_silence_) actions_.emplace_back(Notice::info("the coordinator at {} is back", leader_.place));
  if (stands && workers_run()) reminder_ = {};
  if (stands || !attempt_) warned_of_silence_ = false;
  if (end <= now_ || (attempt_ && !attempt_->done && !stands)) return;

  lease_end_ = std::max(lease_end_.value_or(end), end);
  give_up_at_ = kNever;
  if (configurations_.latest() != nullptr) stage_ = std::max(stage_, Stage::established);
  if (const auto* enacted = configurations_.enacted();
      was_served() || (enacted != nullptr && enacted->author == leader_.term)) {
    past_.forget_terms();
  }
  change(Event::lease_granted);
}

void Member::on_configuration(const Configuration& configuration) {
  if (!configurations_.all().empty() && configurations_.all().front().incarnation != configuration.incarnation) {
    end_attempt(fmt::format("the coordinator at {} has another run of the job", leader_.place));
    configurations_ = {};
    last_.reset();
  }
  configurations_.learn(configuration);
  if (configuration.stage == Configuration::Stage::enacted) return;
  const Confirm confirm{configuration.number, configuration.stage};
  if (configuration.verdict) return send(confirm);
  if (heartbeat_.state() == Heartbeat::State::linked && configuration.stage == Configuration::Stage::drafted) {
    send(heartbeat_.ping(now_));
  }
  withheld_ = confirm;
}

void Member::on_start(const Start& start) {
  if (attempt_) return;
  last_ = start.assignment;
  attempt_ = {.assignment = start.assignment, .term = leader_.term};
  past_.set_leases_end(TimePoint::min());
  if (departure_) {
    change(Event::stop_wanted);
  } else if (lease_end_ || !start.assignment.leased) {
    change(Event::lease_granted);
  }
}

void Member::on_dropped() {
  const auto why = fmt::format("the coordinator at {} dropped this node, or stepped down", leader_.place);
  lose_link(why);
  release();
  if (!attempt_ || was_served() || attempt_->term == leader_.term) end_attempt(why);
}

void Member::disconnected(LinkEnd how, TimePoint now) {
  catch_up(now);
  if (!is_linked() || stage_ >= Stage::ending) return;
  // Until it has answered, the coordinator may also close a link for taking too long.
  if (how == LinkEnd::closed && heartbeat_.state() == Heartbeat::State::linked) return coordinator_crashed(now);
  lose_link("the connection broke");
  warn_of_silence(fmt::format("the connection to the coordinator at {} broke", leader_.place));
  settle();
}

void Member::lose_link(std::string why) {
  problem_ = std::move(why);
  hang_up();
  begin_giving_up();
  if (!workers_run()) reminder_.start(now_);
}

/// Comes first in every call, since what waited through a long pause must not act on a lease that is over.
void Member::catch_up(TimePoint now) {
  now_ = now;
  if (const Duration suspension = suspension_.wake(now_); suspension > Duration::zero() && !is_alone()) {
    heartbeat_.excuse(suspension);
    if (bound_until_ > now_ - suspension) postpone(bound_until_, suspension);
    postpone(give_up_at_, suspension);
  }
  if (!lease_end_ || now_ < *lease_end_) return;
  lease_end_.reset();
  if (attempt_ && attempt_->assignment.leased) change(Event::lease_ran_out);
  begin_giving_up();
}

/// Tells the attempt of an event, and carries out what follows.
void Member::change(Event event, Stop stop) {
  if (!attempt_) return;
  using Effect = LocalAttempt::Effect;
  const Assignment& part = attempt_->assignment;
  const Lease lease{part.leased ? lease_end_.value_or(now_) : kNever};
  switch (attempt_->on(event)) {
    case Effect::none: break;
    case Effect::launch:
      reminder_ = {};
      give_up_at_ = kNever;
      actions_.emplace_back(Launch{part, lease});
      break;
    case Effect::resume:
      reminder_ = {};
      actions_.emplace_back(Notice::info("this node has a lease again, so its workers go on"));
      [[fallthrough]];
    case Effect::renew:
      if (part.leased) actions_.emplace_back(lease);
      break;
    case Effect::pause:
      actions_.emplace_back(Notice::warning(
          "this node's lease has run out; pausing its workers until it knows whether the job goes on without them"));
      actions_.emplace_back(Paused{});
      reminder_.start(now_);
      break;
    case Effect::hold_stop:
      attempt_->held_stop = stop;
      attempt_->stop_held_until = now_ + kTimeToRegainLease;
      break;
    case Effect::resume_and_stop:
      actions_.emplace_back(lease);
      actions_.emplace_back(attempt_->held_stop);
      break;
    case Effect::stop: actions_.emplace_back(stop); break;
    case Effect::kill: actions_.emplace_back(KillWorkers{}); break;
    case Effect::skip: report_done({.stopped = {part.first_rank}}); break;  // It must not pass for a success.
  }
}

/// For an attempt that will get no further lease.
void Member::end_workers(Stop stop) {
  change(attempt_ && attempt_->is_paused() ? Event::kill_wanted : Event::stop_wanted, stop);
}

TimePoint Member::held_stop_due() const {
  return attempt_ && attempt_->state == LocalAttempt::State::paused_to_stop ? attempt_->stop_held_until : kNever;
}

/// A node that left before the coordinator had its outcome would be taken for lost.
TimePoint Member::exit_barrier_due() const {
  if (exit_barrier_ends_ == kNever || !has_working_link()) return kNever;
  const TimePoint finished_at = exit_barrier_ends_ - *settings_.exit_barrier_timeout;
  return heartbeat_.delivered_until() >= finished_at ? exit_barrier_ends_ : kNever;
}

void Member::worker_failed(bool blames_peer, TimePoint now) {
  catch_up(now);
  change(Event::worker_failed);
  send(Failing{attempt_->assignment.attempt, blames_peer});
}

void Member::workers_ended(Outcome outcome, TimePoint now) {
  catch_up(now);
  change(Event::workers_ended);
  // After its restart, `serve` would take a node that has left for one that was lost.
  const bool is_needed = holds_store_ || was_served() || leader_.is_local;
  if (outcome.success() && settings_.exit_barrier_timeout && !is_needed) {
    exit_barrier_ends_ = now_ + *settings_.exit_barrier_timeout;
  }
  report_done(std::move(outcome));
  if (exit_barrier_ends_ != kNever && is_linked()) send(heartbeat_.ping(now_));
  if (!lease_end_ || !is_linked()) begin_giving_up();
  settle();
}

void Member::report_done(Outcome outcome) {
  attempt_->done = {attempt_->assignment.attempt, std::move(outcome)};
  if (!attempt_->over) send(*attempt_->done);
  reminder_.start(now_);
}

void Member::end_attempt(std::string reason) {
  if (!attempt_) return close_store();
  const Assignment& part = attempt_->assignment;
  end_attempt({.attempt = part.attempt,
               .reason = std::move(reason),
               .restarts = part.restarts,
               .max_restarts = part.max_restarts});
}

void Member::end_attempt(AttemptOver over) {
  reminder_.start(now_);
  if (!attempt_) return close_store();
  if (attempt_->over) return;
  if (last_) last_->restarts = std::max(last_->restarts, over.restarts);
  attempt_->over = std::move(over);
  end_workers({.signal = SIGTERM});
}

void Member::leave(int signal, bool ends_job, TimePoint now) {
  catch_up(now);
  if (departure_) return;
  departure_ = {signal, ends_job};
  stage_ = std::max(stage_, Stage::leaving);
  send(*departure_);
  change(Event::stop_wanted, {.signal = signal});
  settle();
}

void Member::hurry(TimePoint now) {
  catch_up(now);
  stage_ = std::max(stage_, Stage::hurrying);
  change(Event::kill_wanted);
  settle();
}

void Member::abandon(Verdict verdict, TimePoint now) {
  catch_up(now);
  decide(std::move(verdict));
  settle();
}

void Member::decide(Verdict verdict) {
  if (stage_ >= Stage::ending) return;
  stage_ = Stage::ending;
  const bool overtaken = departure_ && verdict.kind == Verdict::Kind::abandoned;
  verdict_ = overtaken ? Verdict::stopped_by(departure_->signal) : std::move(verdict);
  end_workers(Stop::for_failure());
}

/// Takes the steps that wait for the workers to end.
void Member::settle() {
  if (stage_ == Stage::ended || has_workers()) return;
  if (departure_ && may_leave()) decide(Verdict::stopped_by(departure_->signal));
  if (stage_ == Stage::ending) {
    stage_ = Stage::ended;
    close_store();
    actions_.emplace_back(End{*verdict_});
    return;
  }
  if (attempt_ && attempt_->over) {
    close_store();
    actions_.emplace_back(*attempt_->over);
    attempt_.reset();
    exit_barrier_ends_ = kNever;
  }
  if (withheld_) send(*withheld_);
  withheld_.reset();
}

/// A node that others rely on for the store, the coordinator or their very lives stays until it is told that it may go,
/// or until there is no coordinator with a majority that could tell it.
bool Member::may_leave() const {
  if (!is_linked()) return true;
  const bool others_are_stopping = attempt_ && !attempt_->over && !attempt_->has_succeeded();
  const bool relied_on = holds_store_ || leader_.is_local || (settings_.exit_ends_job && others_are_stopping);
  return !is_alone() && (!relied_on || stage_ == Stage::hurrying || !lease_end_);
}

void Member::close_store() {
  if (holds_store_) actions_.emplace_back(CloseStore{});
  holds_store_ = false;
}

void Member::send(Message message) {
  if (const auto* withdraw = std::get_if<Withdraw>(&message)) withdrawal_ = *withdraw;
  const bool is_complaint = std::holds_alternative<Failing>(message) || std::holds_alternative<Abort>(message);
  if (is_complaint && attempt_) attempt_->complaints.push_back(message);
  if (is_linked() && stage_ < Stage::ending) actions_.emplace_back(Send{std::move(message)});
}

void Member::advance(TimePoint now) {
  catch_up(now);
  if (stage_ >= Stage::ending) return;
  if (!is_alone()) {
    if (const auto ping = heartbeat_.advance(now_)) send(*ping);
  }
  if (now_ >= silence_warning_due()) {
    warn_of_silence(fmt::format("the coordinator at {} has been silent for {}", leader_.place,
                                format_duration(now_ - heartbeat_.heard_at())));
  }
  if (now_ >= held_stop_due()) change(Event::kill_wanted);
  if (now_ >= bound_until_) release();
  if (now_ >= give_up_at_) decide(reason_to_give_up());
  if (now_ >= exit_barrier_due()) {
    decide({.reason = "the other nodes were still running when --exit-barrier-timeout passed"});
  }
  if (now_ >= reminder_.next()) report_waiting();
  settle();
}

TimePoint Member::next_deadline() const {
  if (stage_ == Stage::ended) return kNever;
  const auto next = is_alone() ? kNever : std::min(suspension_.next_check(), lease_end_.value_or(kNever));
  if (stage_ == Stage::ending) return next;
  return std::min({next, is_alone() ? kNever : heartbeat_.next_deadline(), silence_warning_due(), give_up_at_,
                   exit_barrier_due(), held_stop_due(), reminder_.next(), bound_until_ > now_ ? bound_until_ : kNever});
}

/// Workers that still run are never ended for silence: they either pause with their lease, or need none.
void Member::begin_giving_up() {
  if (workers_run() || is_alone()) return;
  const auto* latest = configurations_.latest();
  const bool job_is_over = latest != nullptr && latest->verdict;
  const bool has_failed_for_good = !rules().replaceable && !was_served() && attempt_ && !attempt_->is_healthy() &&
                                   attempt_->assignment.restarts == attempt_->assignment.max_restarts;
  const Duration wait = job_is_over || has_failed_for_good ? rules().keep_alive_time() : rules().join_timeout;
  give_up_at_ = std::min(give_up_at_, now_ + wait);
}

Verdict Member::reason_to_give_up() const {
  if (const auto* verdict = configurations_.verdict()) return *verdict;
  if (stage_ == Stage::applying) {
    return Verdict::abandoned(fmt::format("could not join the job at {} within {}: {}", endpoint_,
                                          format_duration(settings_.rules.join_timeout), problem_));
  }
  const auto* own_part = attempt_ && attempt_->has_succeeded()
                             ? " This node's workers had finished, so the others' output may show the job's result."
                             : "";
  if (const auto* latest = configurations_.latest(); latest != nullptr && latest->elective) {
    return Verdict::abandoned(
        fmt::format("found no majority of the job's nodes to go on with, or too few for --nnodes. If the job still "
                    "runs, start this node again; if not, start every node again.{}",
                    own_part));
  }
  return Verdict::abandoned(
      fmt::format("lost the coordinator at {}: {}. See its output: if it is gone, so is the job, and if this node was "
                  "only cut off, start it again.{}",
                  leader_.place, problem_, own_part));
}

TimePoint Member::silence_warning_due() const {
  if (!workers_run() || leader_.is_local || warned_of_silence_) return kNever;
  return heartbeat_.heard_at() + rules().keep_alive_time();
}

void Member::warn_of_silence(const std::string& what_happened) {
  if (!workers_run() || warned_of_silence_) return;
  warned_of_silence_ = true;
  reminder_.start(now_, rules().keep_alive_time());
  const auto limit = attempt_->assignment.leased
                         ? fmt::format(", and pause unless it is back within {}", format_duration(*lease_end_ - now_))
                         : "";
  actions_.emplace_back(Notice::warning("{}; the workers go on{}", what_happened, limit));
}

void Member::report_waiting() {
  reminder_.said(now_);
  if (has_working_link()) return send(Inquire{});
  const auto* latest = configurations_.latest();
  const auto wanted =
      latest != nullptr && latest->elective ? "the job's other nodes" : "the coordinator at " + endpoint_;
  const auto limit =
      give_up_at_ == kNever ? "" : fmt::format(" (giving up in {})", format_duration(give_up_at_ - now_));
  const auto why = is_linked() ? fmt::format("no message from the coordinator at {} for {}", leader_.place,
                                             format_duration(now_ - heartbeat_.heard_at()))
                               : problem_;
  actions_.emplace_back(Notice::waiting("waiting for {}{}: {}", wanted, limit, why));
}

}  // namespace ddp::protocol
