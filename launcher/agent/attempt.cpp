#include "launcher/agent/attempt.hpp"

#include <algorithm>
#include <csignal>
#include <system_error>

#include "base/overloaded.hpp"

namespace ddp::launcher {

using protocol::Outcome;
using Type = Packet::Type;

/// How far apart a signal that is sent to every process may reach them.
constexpr Duration kSignalSpread = 300ms;
constexpr Duration kProcessListTimeout = 2s;

Attempt::Attempt(const Context& context, KeeperChannel& keeper, Preloader& preloader, AttemptMonitor& monitor,
                 const protocol::Assignment& assignment, const FindVariables& find_variables, Handlers handlers)
    : context_(context),
      keeper_(keeper),
      preloader_(preloader),
      monitor_(monitor),
      handlers_(std::move(handlers)),
      supervisor_(context.plan.workers(),
                  {.grace = context.spec.shutdown_timeout,
                   .broadcast_window = context.environment.get("SLURM_JOB_ID") ? kSignalSpread : Duration::zero(),
                   .shutdown_window = assignment.node_count > 1 ? kSignalSpread : Duration::zero(),
                   .wait_for_children = context.spec.wait_for_children}) {
  for (BoundedWriter* writer : context.outputs.writers()) writer->forbid_dropping();
  const auto folder = fmt::format("attempt_{}", assignment.attempt);
  for (const auto& entry : context.spec.output.duplicate_filters) {
    filtered_logs_[entry.first] =
        context.logs.open(folder + (entry.first == Stream::out ? "/filtered_stdout.log" : "/filtered_stderr.log"));
  }

  for (int index = 0; index < context.plan.workers(); ++index) {
    workers_.emplace_back(context, make_worker_spec(context.spec, context.plan, assignment, index, context.environment),
                          assignment, monitor.tracker(index), [&monitor] { monitor.hangs().suspect(); });
  }
  context.outputs.set_on_room([this] { for_each_stream(&WorkerStream::resume); });
  monitor_.channels().reports().set_on_turn(
      [this](int index, Turn turn) { workers_.at(static_cast<std::size_t>(index)).follow(turn); });
  monitor_.signals().set_on_forward([this](int signal) {
    supervisor_.forward(signal, Clock::now());
    schedule();
  });
  prepare(find_variables);
}

Attempt::~Attempt() {
  preloader_.when_settled({});
  context_.outputs.set_on_room({});
  monitor_.channels().reports().set_on_turn({});
  monitor_.signals().set_on_forward({});
}

void Attempt::prepare(const FindVariables& find_variables) {
  const auto one_done = io::after_calls(6, lifetime_.guard([this] { start_workers(); }));
  monitor_.channels().open(one_done);
  monitor_.failures().take_baseline(one_done);
  std::vector<std::string> folders;
  std::ranges::transform(workers_, std::back_inserter(folders), &Worker::folder);
  context_.logs.make_folders(std::move(folders), lifetime_.guard([this, one_done](bool made) {
    has_folders_ = made;
    one_done();
  }));
  find_variables(lifetime_.guard([this, one_done](const Environment::Variables& variables) {
    for (Worker& worker : workers_) worker.add_variables(variables);
    one_done();
  }));
  monitor_.choose_checkpoint(lifetime_.guard([this, one_done](const std::optional<std::string>& checkpoint) {
    for (Worker& worker : workers_) {
      if (checkpoint) worker.resume_from(*checkpoint);
    }
    one_done();
  }));
  if (!preloader_.is_importing()) return one_done();
  preloader_.when_settled(one_done);
}

void Attempt::start_workers() {
  if (!is_preparing_) return;
  is_preparing_ = false;
  // Every warm worker opens a file in the scratch folder, for the Python hook.
  const auto type = preloader_.is_warm() && !monitor_.channels().is_stalled() ? Type::fork_warm : Type::spawn;
  std::vector<Packet> failures;
  for (int index = 0; Worker & worker : workers_) {
    worker.add_variables(monitor_.channels().variables_for(index));
    if (index == 0 && preloader_.is_auto() && preloader_.pid() != 0) worker.add_variables({{"DDP_LEARN_IMPORTS", "1"}});
    try {
      keeper_.send({.type = type, .worker = index}, worker.prepare(filtered_logs_, has_folders_));
    } catch (const std::system_error& error) {
      failures.push_back({.type = Type::start_failed, .worker = index, .value = error.code().value()});
    }
    ++index;
  }
  if (type == Type::fork_warm) keeper_.send({.type = Type::end_of_batch});
  if (!failures.empty()) {
    unstarted_.at(TimePoint(), [this, failures] {
      for (const auto& failure : failures) on_packet(failure);
    });
  }
}

void Attempt::call_off_if_unstarted() {
  if (!is_preparing_) return;
  is_preparing_ = false;
  preloader_.when_settled({});
  supervisor_.call_off(Clock::now());
}

void Attempt::describe_processes(std::function<void(const std::string&)> done) {
  const auto describe = [keeper = context_.keeper.pid(), warm = preloader_.pid()] {
    return ProcessTree::below(keeper).without(warm).describe();
  };
  process_list_.run(describe, kProcessListTimeout,
                    [done = std::move(done)](const auto& text) { done(text.value_or("")); });
}

void Attempt::on_packet(const Packet& packet) {
  const auto now = Clock::now();
  Worker& worker = workers_.at(static_cast<std::size_t>(packet.worker));
  switch (packet.type) {
    case Type::started:
      worker.started(packet.value);
      gate_.started(packet.worker, packet.value);
      break;
    case Type::start_failed: worker_ended(packet.worker, worker.failed_to_start(packet.value, now)); break;
    case Type::exited:
      monitor_.on_worker_exited(packet.worker);
      worker.exited(decode_wait_status(packet.value), now);
      worker_ended(packet.worker, decode_wait_status(packet.value));
      break;
    case Type::paused: monitor_.hangs().suspect(); break;
    case Type::all_gone: supervisor_.all_gone(now); break;
    case Type::swept: report_swept(packet.text.data()); break;
    case Type::signalled: supervisor_.keeper_signalled(packet.value, now); break;
    default: break;
  }
  schedule();
}

void Attempt::worker_ended(int index, ExitStatus status) {
  const bool may_be_cause = supervisor_.worker_ended(index, status, Clock::now());
  monitor_.set_waits_for_children(supervisor_.waits_for_children());
  if (status.success()) return;
  Worker& worker = workers_.at(static_cast<std::size_t>(index));
  ++unanswered_;
  const auto one_done = io::after_calls(may_be_cause ? 2 : 1, lifetime_.guard([this, &worker, may_be_cause] {
    --unanswered_;
    if (may_be_cause && supervisor_.awaits_cause()) blame(worker);
    schedule();
  }));
  if (may_be_cause) monitor_.failures().worker_failed(monitor_.tracker(index), one_done);
  worker.read_error_file(one_done);
}

void Attempt::blame(const Worker& worker) {
  const auto failure = worker.failure(Clock::now());
  if (first_to_fail_ && failure.blames_peer) return;
  first_to_fail_ = failure.rank;
  stop(protocol::Stop::for_failure(failure.blames_peer));
  handlers_.on_failure(failure.blames_peer);
}

void Attempt::stop(const protocol::Stop& stop) {
  const auto now = Clock::now();
  monitor_.on_stopping();
  monitor_.signals().stop(stop);
  if (stop.after_failure) gate_.set_after_failure();
  call_off_if_unstarted();
  std::vector<int> dying;
  for (int index = 0; Worker & worker : workers_) {
    if (stop.after_failure && worker.is_dying(now)) dying.push_back(index);
    ++index;
  }
  for (BoundedWriter* writer : context_.outputs.writers()) writer->allow_dropping(context_.plan.workers());
  for_each_stream(&WorkerStream::stop_pausing);
  supervisor_.stop(stop, dying, now);
  schedule();
}

void Attempt::kill() {
  monitor_.on_stopping();
  call_off_if_unstarted();
  supervisor_.kill(Clock::now());
  schedule();
}

void Attempt::schedule() {
  timer_.at(is_over() ? TimePoint() : supervisor_.next_deadline(), [this] { act(); });
}

void Attempt::act() {
  supervisor_.advance(Clock::now());
  for (const auto& action : supervisor_.take_actions()) {
    std::visit(Overloaded{
                   [&](const Packet& order) { gate_.pass(order); },
                   [&](const Supervisor::ReportStragglers& report) { report_stragglers(report.until_kill); },
                   [&](const Supervisor::ReportChildren&) { report_children(); },
                   [&](const Supervisor::Finish& end) {
                     end_ = end;
                     if (end.survivors) name_survivors();
                   },
               },
               action);
  }
  if (is_over()) {
    finish();
  } else {
    schedule();
  }
}

void Attempt::report_stragglers(Duration until_kill) {
  describe_processes([this, until_kill](const std::string& left) {
    if (left.empty()) return;
    context_.reporter.report(Notice::waiting("{}waiting for {} to exit; SIGKILL follows in {}",
                                             first_to_fail_ ? fmt::format("rank {} failed; ", *first_to_fail_) : "",
                                             left, format_duration(until_kill)));
  });
}

void Attempt::report_children() {
  describe_processes([this](const std::string& left) {
    if (left.empty()) return;
    context_.reporter.report(Notice::waiting("the workers have exited; waiting up to {} for {}",
                                             format_duration(context_.spec.wait_for_children), left));
  });
}

void Attempt::report_swept(std::string_view processes) {
  context_.reporter.warn(
      "ending what the workers left running, with SIGTERM: {}. To let it finish, as torchrun would, {} "
      "--wait-for-children, such as 10m.",
      processes, context_.spec.wait_for_children > Duration::zero() ? "give a longer" : "add");
}

void Attempt::name_survivors() {
  ++unanswered_;
  describe_processes([this](const std::string& left) {
    context_.reporter.warn(
        "processes still running {} after SIGKILL: {}. A driver or file system may be stuck, and GPU memory may still "
        "be held.",
        format_duration(kKillTimeout), left.empty() ? "unknown processes" : left);
    --unanswered_;
    schedule();
  });
}

void Attempt::finish() {
  monitor_.set_waits_for_children(false);
  for_each_stream(&WorkerStream::catch_up);
  auto result = outcome();
  if (end_->survivors && result.first_failure)
    result.first_failure->final_because = "a process of the last attempt would not die";
  const WriteWatch writes = gate_.watch();
  std::exchange(handlers_, {}).on_ended(std::move(result), writes);
}

Outcome Attempt::outcome() const {
  using Fate = Supervisor::Fate;
  const auto now = Clock::now();
  Outcome result;
  for (int index = 0; const Worker& worker : workers_) {
    const auto fate = supervisor_.fate(index);
    ++index;
    switch (fate) {
      case Fate::finished:
        result.finished.push_back(worker.rank());
        if (!result.handled_error) result.handled_error = worker.handled_error(now);
        break;
      case Fate::stopped: result.stopped.push_back(worker.rank()); break;
      case Fate::killed: result.killed.push_back(worker.rank()); break;
      case Fate::failed:
      case Fate::failed_to_stop: {
        result.failed.push_back(worker.rank());
        auto failure = worker.failure(now);
        failure.after_stop = fate == Fate::failed_to_stop;
        if (!result.first_failure || caused_earlier(failure, *result.first_failure))
          result.first_failure = std::move(failure);
        break;
      }
    }
  }
  return result;
}

void Attempt::for_each_stream(void (WorkerStream::*action)()) {
  for (Worker& worker : workers_) worker.for_each_stream(action);
}

}  // namespace ddp::launcher
