#include "launcher/agent/agent.hpp"

#include <sys/wait.h>

#include <csignal>
#include <system_error>

#include "base/net/tcp_table.hpp"
#include "base/overloaded.hpp"

namespace ddp::launcher {
namespace {

using namespace protocol;

constexpr Duration kSenderTimeout = 1s;

Participant::Settings participant_settings(const Context& context) {
  const JobSpec& spec = context.spec;
  NodeInfo node = spec.node;
  node.identity = random_name(16);
  node.pid = ::getpid();
  node.workers = context.plan.workers();
  node.role = spec.role;
  if (spec.rules.max_nodes > 1) node.workload = describe_workload(spec);
  std::vector<std::string> endpoints = {spec.endpoint.text()};
  for (const auto& place : spec.endpoint.alternatives) endpoints.push_back(place.text());
  return {.member = {.rules = spec.rules,
                     .node = node,
                     .exit_ends_job = spec.scheduler.has_value(),
                     .exit_barrier_timeout = spec.exit_barrier_timeout},
          .endpoints = std::move(endpoints),
          .doubts_endpoint = spec.endpoint.hosting == transport::Endpoint::Hosting::always,
          .close_timeout = spec.endpoint.close_timeout};
}

}  // namespace

std::set<int> watched_signals(const JobSpec& spec) {
  auto signals = spec.stop_signals;
  signals.insert({SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH});
  signals = without_ignored(std::move(signals));
  signals.insert(SIGCHLD);
  return signals;
}

Agent::Agent(const Context& context)
    : context_(context),
      participant_(participant_settings(context), Clock::now()),
      transport_(context.loop, participant_, context.spec.endpoint, context.spec.rules, context.spec.node,
                 {.make_welcome =
                      [this](const auto& done) {
                        network_.with_facts([this, done](const NetworkFacts& facts) {
                          done(offer_default_networks(facts, context_.environment));
                        });
                      },
                  .failed_networks =
                      [this](const transport::Transport::Route& route, const auto& done) {
                        network_.test(route.welcome, route.own_address, route.dialled, done);
                      },
                  .on_news = [this] { pump(); },
                  .on_trouble = [this](const std::string& text) { context_.reporter.warn("{}", text); }}),
      keeper_(context.loop, context.keeper.take_socket(),
              {.on_packet = [this](const Packet& packet, const std::vector<UniqueFd>&) { on_packet(packet); },
               .on_closed = [this] { on_keeper_lost(); }}),
      signals_(context.loop, watched_signals(context.spec), [this](int signal) { on_signal(signal); }),
      gpus_(context, [this](std::size_t worker, const Finding& finding) {
        if (monitor_) monitor_->on_gpu_lost(worker, finding);
      }) {
  start_status_servers();
  const auto& checkpoints = context.spec.checkpoints;
  if (!checkpoints || checkpoints->at_time_limit == CheckpointSpec::AtTimeLimit::nothing) return;
  time_limit_.emplace(context, [this] { on_time_up(); });
  context.checkpoints->set_on_saved([this](TimePoint at) {
    if (last_assignment_->node_rank == 0) time_limit_->saved(at);
  });
}

/// Before the loop runs, so it may look for a port's holder.
void Agent::start_status_servers() {
  const auto whole_job = [this](Depth depth, const StatusSource::Done& done) {
    if (!monitor_) return done(outline());
    monitor_->job_poll().take(depth, done);
  };
  const auto this_node = [this](const StatusSource::Done& done) {
    if (!monitor_) return done(outline());
    monitor_->look_here(done);
  };
  const StatusSource source{
      [this] { return outline(); }, whole_job, this_node,
      [this] { restart(fmt::format("`ddplaunch restart` was run on {}", context_.spec.node.name)); }};
  const auto secret = context_.spec.status_needs_secret ? context_.spec.endpoint.secret : std::nullopt;
  status_socket_ = serve_status(context_.loop, source, secret);
  const auto& http = context_.spec.http;
  try {
    if (http) http_port_ = serve_http(context_.loop, *http, source);
  } catch (const std::system_error& error) {
    const bool busy = error.code() == std::errc::address_in_use;
    context_.reporter.warn("cannot serve HTTP on port {}: {}. The job goes on without it.", http->port,
                           busy ? "it is in use by " + net::port_holder(http->port) : error.code().message());
  }
}

JobView Agent::outline() const {
  const auto assignment = last_assignment_.value_or(Assignment{.max_restarts = context_.spec.rules.max_restarts});
  return {.job = context_.spec.endpoint.job,
          .command = context_.spec.program.whole_command(),
          .pid = ::getpid(),
          .uptime = to_seconds(Clock::now() - started_),
          .phase = held_                        ? "holding"
                   : !monitor_                  ? "waiting"
                   : monitor_->state().stopping ? "stopping"
                                                : "running",
          .note = held_                      ? fmt::format("it has failed, and waits {} more for `ddplaunch restart`",
                                                           rounded_duration(held_->until - Clock::now()))
                  : !monitor_                ? waiting_for_
                  : monitor_->state().paused ? "its workers are paused, since its lease has run out"
                                             : monitor_->hangs().headline(),
          .attempt = assignment.attempt,
          .restarts = assignment.restarts,
          .max_restarts = assignment.max_restarts,
          .world_size = monitor_ ? assignment.world_size : 0,
          .node_count = monitor_ ? assignment.node_count : 0,
          .store_address = assignment.store_address,
          .store_port = assignment.store_port,
          .log_folder = context_.logs.path(),
          .checkpoint = context_.checkpoints != nullptr ? context_.checkpoints->newest() : std::nullopt};
}

Verdict Agent::run() {
  await_nodes(Duration::zero());
  pump();
  context_.loop.run();
  return *verdict_;
}

void Agent::await_nodes(Duration delay) {
  if (context_.spec.rules.max_nodes > 1) context_.record.ledger().waits_for_nodes(Clock::now() + delay);
}

void Agent::on_packet(const Packet& packet) {
  if (preloader_.on_packet(packet) || !attempt_) return;
  attempt_->on_packet(packet);
}

void Agent::on_signal(int signal) {
  using Effect = SignalReceived::Effect;
  if (signal == SIGCHLD) {
    if (killing_.awaited() || (time_limit_ && time_limit_->is_asking_slurm())) return;
    while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;  // As PID 1, orphans come to us.
  } else if (context_.spec.stop_signals.contains(signal)) {
    // Only keys count as "again": schedulers and wrappers often send SIGTERM twice.
    const bool again = leaving_;
    leaving_ = true;
    if (!again) speaks_for_job_ = is_first_among_nodes();
    if (!again) find_sender();
    gpus_.hurry();
    if (again && signal != SIGINT && signal != SIGQUIT) return;
    context_.reporter.report(SignalReceived{signal, again ? Effect::kill : Effect::stop});
    if (again) {
      member_.hurry(Clock::now());
    } else {
      member_.leave(signal, context_.spec.requeue && context_.spec.requeue->signal == signal, Clock::now());
    }
    pump();
  } else if (signal == SIGTSTP) {
    // Workers have sessions of their own, which the terminal's Ctrl-Z does not reach.
    keeper_.send({.type = Packet::Type::signal_all, .value = SIGSTOP});
    suspend_self();
    keeper_.send({.type = Packet::Type::signal_all, .value = SIGCONT});
  } else if (signal == SIGWINCH) {
    if (attempt_) attempt_->follow_window_size();
  } else {
    context_.reporter.report(SignalReceived{signal, Effect::forward});
    if (attempt_) monitor_->signals().forward(signal);
  }
}

void Agent::on_time_up() {
  if (leaving_ || verdict_) return;
  leaving_ = true;
  is_time_up_ = true;
  speaks_for_job_ = true;
  if (monitor_) monitor_->announce_time_is_up();
  member_.leave(SIGTERM, true, Clock::now());
  pump();
}

void Agent::find_sender() {
  const auto sender = signals_.sender();
  if (!sender || context_.spec.output.final_message_fd) return;  // Under --hosts it is only the relay.
  finding_sender_.run([sender] { return describe_sender(sender->pid, sender->user); }, kSenderTimeout,
                      [this](const std::optional<std::string>& text) {
                        sender_ = text.value_or("");
                        if (is_finished_) context_.loop.stop();
                      });
}

bool Agent::is_first_among_nodes() const {
  return participant_.roles().coordinates() ||
         (!participant_.roles().follows_a_node() && last_assignment_ && last_assignment_->node_rank == 0);
}

void Agent::on_keeper_lost() {
  killing_.run([] { return kill_descendants(Clock::now() + kKillTimeout).describe(); }, 2 * kKillTimeout,
               [this](const std::optional<std::string>& answer) {
                 const auto survivors = answer.value_or("unknown processes");
                 if (!survivors.empty()) context_.reporter.warn("could not kill {}", survivors);
                 end_without_keeper();
               });
}

void Agent::end_without_keeper() {
  const bool had_workers = attempt_.has_value();
  attempt_.reset();
  member_.abandon(
      Verdict::abandoned(fmt::format("the launcher's keeper process (pid {}) was killed, and the workers with it",
                                     context_.keeper.pid())),
      Clock::now());
  if (had_workers) member_.workers_ended({}, Clock::now());
  pump();
}

void Agent::on_attempt_ended(Outcome outcome, const WriteWatch& writes) {
  attempt_.reset();
  keeper_.send({.type = Packet::Type::lease, .until = kNever});
  const bool has_restarts = !leaving_ && last_assignment_->restarts < last_assignment_->max_restarts;
  const bool may_restart = has_restarts || (!leaving_ && context_.spec.rules.max_nodes > 1);
  monitor_->on_workers_ended(writes, has_restarts, [this, outcome = std::move(outcome), may_restart] {
    monitor_->failures().explain(outcome, may_restart, [this](Outcome explained) {
      member_.workers_ended(std::move(explained), Clock::now());
      pump_soon();
    });
  });
}

/// For callers that the member's next action may destroy.
void Agent::pump_soon() {
  timer_.at(TimePoint(), [this] { pump(); });
}

void Agent::pump() {
  while (true) {
    participant_.settle(Clock::now());
    // Before anything is sent, since the other end may rely on a link from its first message.
    if (auto sockets = transport_.new_liveness_sockets())
      keeper_.send({.type = Packet::Type::hold}, std::move(*sockets));
    const auto actions = participant_.take_actions();
    if (actions.empty()) break;
    for (const auto& action : actions) perform(action);
  }
  timer_.at(participant_.next_deadline(), [this] {
    participant_.advance(Clock::now());
    pump();
  });
}

void Agent::perform(const Participant::Action& action) {
  std::visit(Overloaded{
                 [&](const Call& call) { transport_.call(call); },
                 [&](const Transmit& transmit) { transport_.send(transmit); },
                 [&](const Close& close) { transport_.close(close.link); },
                 [&](const Member::Action& own) { perform(own); },
                 [&](const Participant::Finished&) {
                   is_finished_ = true;
                   if (!finding_sender_.awaited()) context_.loop.stop();
                 },
             },
             action);
}

void Agent::perform(const Member::Action& action) {
  std::visit(Overloaded{
                 [&](const Admit& admit) { transport_.admit(admit); },
                 [&](const Member::Lease& lease) {
                   if (!attempt_) return;
                   keeper_.send({.type = Packet::Type::lease, .until = lease.until});
                   monitor_->hangs().set_paused(false);
                 },
                 [&](const Member::Paused&) {
                   if (attempt_) monitor_->hangs().set_paused(true);
                 },
                 [&](const OpenStore& open) { open_store(open.attempt); },
                 [&](const Member::CloseStore&) { transport_.close_store(); },
                 [&](const Member::Launch& launch) {
                   keeper_.send({.type = Packet::Type::lease, .until = launch.lease.until});
                   start_attempt(launch.assignment);
                 },
                 [&](const Stop& stop) {
                   if (attempt_) attempt_->stop(stop);
                 },
                 [&](const Member::KillWorkers&) {
                   if (attempt_) attempt_->kill();
                 },
                 [&](const AttemptOver& over) { on_attempt_over(over); },
                 [&](const Post& post) {
                   if (monitor_) monitor_->receive(post);
                 },
                 [&](const Notice& notice) {
                   context_.reporter.report(notice);
                   if (notice.level == Notice::Level::waiting) waiting_for_ = notice.text;
                   if (notice.level != Notice::Level::waiting || last_assignment_ || gave_address_advice_) return;
                   if (auto advice = transport_.address_advice(); !advice.empty()) {
                     gave_address_advice_ = true;
                     context_.reporter.report(Notice{Notice::Level::waiting, std::move(advice)});
                   }
                 },
                 [&](const End& end) {
                   if (monitor_ && monitor_->was_told_time_is_up()) is_time_up_ = true;
                   monitor_.reset();
                   verdict_ = held_ && end.verdict.kind == Verdict::Kind::stopped ? held_->verdict : end.verdict;
                   if (!leaving_ && !is_time_up_)
                     speaks_for_job_ =
                         participant_.roles().coordinates() || (member_.was_served() && is_first_among_nodes());
                   transport_.close_listeners();
                 },
                 [](const auto&) {},
             },
             action);
}

void Agent::on_attempt_over(const AttemptOver& over) {
  monitor_.reset();
  waiting_for_.clear();
  if (over.cause && last_assignment_) context_.logs.keep();
  context_.record.ledger().restarting();
  await_nodes(over.delay);
  if (over.held) return hold(over);
  if (over.cause && over.reason.empty()) {
    if (!first_failure_) first_failure_ = over.cause;
    if (context_.checkpoints != nullptr) context_.checkpoints->policy().failed();
  }
  context_.reporter.report(over);
}

void Agent::hold(const AttemptOver& over) {
  held_ = {*over.held, Clock::now() + over.delay};
  // What follows is other code, so neither this failure nor earlier ones say anything about a checkpoint.
  if (context_.checkpoints != nullptr) context_.checkpoints->policy() = {};
  context_.reporter.report(JobHeld{{.verdict = *over.held,
                                    .log_folder = context_.logs.kept() ? context_.logs.path() : "",
                                    .first_failure = first_failure_,
                                    .cut_off = context_.saves.cut_off_files()},
                                   over.delay,
                                   over.attempt});
}

void Agent::restart(std::string reason) {
  member_.send(Restart{monitor_ ? std::optional(last_assignment_->attempt) : std::nullopt, std::move(reason)});
  pump_soon();
}

void Agent::open_store(int attempt) {
  const auto opened = transport_.open_store(attempt, [this](const std::string& why) {
    member_.abandon(Verdict::abandoned(why), Clock::now());
    pump_soon();
  });
  if (opened) member_.send(*opened);
}

void Agent::start_attempt(const Assignment& assignment) {
  const auto shape = [](const Assignment& of) {
    return std::tuple(of.node_rank, of.node_count, of.first_rank, of.world_size);
  };
  const bool news = !last_assignment_ || shape(*last_assignment_) != shape(assignment);
  last_assignment_ = assignment;
  if (held_) first_failure_.reset();
  held_.reset();
  context_.reporter.report(AttemptStarted{assignment, context_.plan.workers(), context_.plan.binding, news});
  if (news && context_.spec.stdin_rank >= assignment.world_size) {
    context_.reporter.warn("--stdin-rank {} is not among the job's {}, so none reads stdin", context_.spec.stdin_rank,
                           count_of(assignment.world_size, "rank"));
  }
  const auto send = [this](Message message) {
    member_.send(std::move(message));
    pump_soon();
  };
  if (time_limit_) time_limit_->attempt_started();
  monitor_.emplace(
      context_, assignment, gpus_, send, [this] { return transport_.store(); }, [this] { return outline(); });
  monitor_->state().on_preload_note = [this](const HookNote& note) {
    if (auto reason = preloader_.on_note(note)) restart(std::move(*reason));
  };
  attempt_.emplace(
      context_, keeper_, preloader_, *monitor_, assignment,
      [&](const auto& done) { find_interface_variables(assignment, done); },
      Attempt::Handlers{
          .on_failure =
              [this](bool blames_peer) {
                member_.worker_failed(blames_peer, Clock::now());
                pump();
              },
          .on_ended = [this](Outcome outcome,
                             const WriteWatch& writes) { on_attempt_ended(std::move(outcome), writes); }});
}

void Agent::find_interface_variables(const Assignment& assignment,
                                     std::function<void(const Environment::Variables&)> done) {
  const auto own = net::Address::parse(assignment.own_address);
  if (assignment.node_count == 1 || !own || own->is_loopback()) return done({});
  network_.with_facts([this, assignment, done = std::move(done)](const NetworkFacts& facts) {
    const auto choice =
        choose_interfaces(assignment, !context_.spec.node.chosen_address.empty(), facts, context_.environment);
    if (choice.explanation != interface_explanation_ && !choice.explanation.empty())
      context_.reporter.report(Notice{Notice::Level::info, choice.explanation});
    interface_explanation_ = choice.explanation;
    done(choice.variables);
  });
}

}  // namespace ddp::launcher
