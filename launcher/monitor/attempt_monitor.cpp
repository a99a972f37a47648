#include "launcher/monitor/attempt_monitor.hpp"

#include <algorithm>
#include <csignal>

#include "base/net/tcp_table.hpp"
#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "launcher/monitor/python_probe.hpp"

namespace ddp::launcher {
namespace {

using namespace std::chrono_literals;
using protocol::Outcome;
using protocol::WorkerFailure;

constexpr Duration kTimeToExit = 1s;  // So that an ordinary failure has nobody look.
constexpr Duration kScanInterval = 10s;
constexpr Duration kKernelTimeout = 3s;
constexpr Duration kAtOnce = 20s;  // Enough to import PyTorch.

}  // namespace

AttemptMonitor::AttemptMonitor(const Context& context, const protocol::Assignment& assignment, GpuMonitor& gpus,
                               Links links)
    : context_(context),
      assignment_(assignment),
      gpus_(gpus),
      links_(std::move(links)),
      peers_(links_.send),
      sampler_(context, assignment, links_.store),
      job_poll_(context.loop, peers_, links_.outline),
      reports_(context, assignment, sampler_, peers_),
      alert_timer_(context.loop),
      scan_timer_(context.loop),
      scan_(context.loop),
      evidence_(context.loop) {
  if (!context.spec.program.is_python()) scan_for_stopped_processes();
  gpus_.begin_attempt(assignment.first_rank, [this] { return sampler_.root_pids(); });
  start_hang_detector();
}

void AttemptMonitor::start_hang_detector() {
  if (assignment_.node_rank != 0 || stopping_) return;
  hang_detector_.emplace(
      context_, assignment_, sampler_, job_poll_,
      HangDetector::Handlers{.on_hang = [this](const HangReport& report, const JobView& job) { on_hang(report, job); },
                             .on_recovery = [this] { peers_.send(PeerChannel::To::all, HangCleared{}); }});
}

AttemptMonitor::~AttemptMonitor() {
  gpus_.end_attempt();
  hang_detector_.reset();
  job_poll_.cut_short();
  sampler_.cut_short();
}

void AttemptMonitor::prepare(io::Callback done) {
  ScratchFolder& scratch = context_.scratch;
  if (context_.spec.python_stacks) keep_python_hook(scratch);
  if (const auto& file = context_.spec.timer_file) {
    timers_.emplace(context_.loop, scratch, file->empty() ? scratch.path() + "/timers" : *file,
                    [this](const TimerRequest& request) { on_timer_expired(request); });
  }
  const auto one_done = io::after_calls(2, std::move(done));
  scratch.make(lifetime_.guard([this, one_done](const ScratchFolder::Result& result) {
    channels_ = result;
    warn_of_missing_channels();
    one_done();
  }));
  evidence_.run(read_memory_evidence, kKernelTimeout, [this, one_done](std::optional<MemoryEvidence> memory) {
    memory_at_start_ = std::move(memory);
    one_done();
  });
}

void AttemptMonitor::warn_of_missing_channels() {
  if (!channels_.answered) return;  // The folder has told of that.
  const auto& folder = context_.scratch.path();
  if (channels_.folder) {
    context_.reporter.warn(
        fmt::format("cannot create {}: {}. The job goes on without Python stacks and workers' reports; set TMPDIR.",
                    folder, channels_.folder.message()));
  } else if (const auto error = channels_.error(folder + "/reports_")) {
    context_.reporter.warn(
        fmt::format("workers' reports will be lost: cannot make a pipe in {}: {}", folder, error.message()));
  }
  if (const auto error = timers_ ? channels_.error(timers_->path()) : std::error_code()) {
    context_.reporter.warn(
        fmt::format("workers' timers will not work: cannot make the pipe {}: {}", timers_->path(), error.message()));
  }
}

Environment::Variables AttemptMonitor::variables_for(int worker) const {
  const auto& pipe = reports_.pipe_of(worker);
  Environment::Variables variables = {{"DDP_REPORT_FILE", channels_.error(pipe) ? "/dev/null" : pipe}};
  if (context_.spec.python_stacks && has_python_hook(context_.scratch, channels_)) {
    const auto& folder = context_.scratch.path();
    const auto own = context_.environment.non_empty("PYTHONPATH");
    variables["PYTHONPATH"] = own ? fmt::format("{}:{}", folder, *own) : folder;
  }
  if (timers_ && !channels_.error(timers_->path())) variables["TORCHELASTIC_TIMER_FILE"] = timers_->path();
  return variables;
}

void AttemptMonitor::set_paused(bool paused) {
  if (paused == paused_) return;
  paused_ = paused;
  hang_detector_.reset();
  if (paused) return;
  if (assignment_.node_rank == 0 && !hang_.empty()) peers_.send(PeerChannel::To::all, HangCleared{});
  start_hang_detector();
}

void AttemptMonitor::suspect() {
  if (stopping_ || paused_ || std::exchange(alert_pending_, true)) return;
  alert_timer_.after(kTimeToExit, [this] {
    alert_pending_ = false;
    peers_.send(PeerChannel::To::first_node, Alert{});
  });
}

/// The keeper hears when its own child is stopped, but not of a program behind a wrapper.
void AttemptMonitor::scan_for_stopped_processes() {
  const auto limit = context_.spec.hang.shortest();
  if (!limit) return;
  scan_timer_.after(std::clamp(*limit / 2, kTimeToExit, kScanInterval), [this] {
    const auto any_stopped = [keeper = context_.keeper.pid()] {
      return std::ranges::count(ProcessTree::below(keeper).processes(), 'T', &ProcessInfo::state) != 0;
    };
    scan_.run(any_stopped, kScanInterval, [this](std::optional<bool> found) {
      if (found.value_or(false)) suspect();
      if (!stopping_) scan_for_stopped_processes();
    });
  });
}

void AttemptMonitor::worker_failed(io::Callback done) {
  evidence_.run(free_shared_memory, kKernelTimeout, [this, done = std::move(done)](std::optional<std::uint64_t> free) {
    if (!shm_free_at_failure_) shm_free_at_failure_ = free;
    done();
  });
}

void AttemptMonitor::stopping() {
  stopping_ = true;
  hang_detector_.reset();
  alert_timer_.cancel();
}

void AttemptMonitor::conclude(Outcome outcome, bool may_restart, std::function<void(Outcome)> done) {
  reports_.drain();
  gpus_.end_attempt();
  if (outcome.success()) {
    note_if_nothing_ran();
    return done(std::move(outcome));
  }
  const auto finish = [began = Clock::now(), done = std::move(done)](Outcome explained) {
    if (explained.first_failure) explained.first_failure->age += Clock::now() - began;
    done(std::move(explained));
  };
  gpus_.collect(may_restart, [this, outcome = std::move(outcome), finish](GpuEvidence gpus) {
    if (!outcome.first_failure || outcome.first_failure->pid == 0) return finish(outcome);
    add_findings(outcome, std::move(gpus), finish);
  });
}

void AttemptMonitor::add_findings(Outcome outcome, GpuEvidence gpus, std::function<void(Outcome)> done) {
  struct Seen {
    MemoryEvidence memory;
    std::string port_holder = "another process";
  };
  const auto look = [at_start = memory_at_start_, port = busy_port(*outcome.first_failure)] {
    // The kernel counts a kill before the victim's parent hears of it, so later evidence is as good for that.
    Seen seen{.memory = memory_evidence_since(at_start ? *at_start : read_memory_evidence())};
    if (port) seen.port_holder = net::port_holder(*port);
    return seen;
  };
  auto explain = [this, outcome = std::move(outcome), gpus = std::move(gpus),
                  done = std::move(done)](const std::optional<Seen>& answer) mutable {
    auto [memory, port_holder] = answer.value_or(Seen());
    memory.shm_free = shm_free_at_failure_.value_or(memory.shm_free);
    WorkerFailure& failure = *outcome.first_failure;
    const auto index = static_cast<std::size_t>(failure.rank - assignment_.first_rank);
    failure.findings =
        diagnose({failure, context_.spec, context_.plan, context_.plan.slots.at(index).gpu, context_.environment,
                  memory, std::move(gpus), port_holder, sampler_.ranks().at(index).stderr_tail().text()});
    if (context_.spec.rules.max_nodes == 1 && !gpus_.lost().empty()) failure.final_because = gpus_.lost();
    done(std::move(outcome));
  };
  evidence_.run(look, kKernelTimeout, std::move(explain));
}

void AttemptMonitor::note_if_nothing_ran() {
  const auto store = sampler_.store();
  const auto lasted = Clock::now() - started_;
  if (context_.spec.program.is_python() && store && !store->first_client_at && lasted < kAtOnce &&
      std::ranges::none_of(sampler_.ranks(), &RankTracker::has_written)) {
    context_.reporter.report(did_nothing(context_.spec.program, lasted));
  }
}

void AttemptMonitor::receive(const protocol::Post& post) {
  auto note = peers_.receive(post);
  if (!note) return;
  // A scheduler puts all nodes' output together, where once is enough.
  const bool is_echo = assignment_.node_rank != 0 && context_.spec.scheduler;
  std::visit(Overloaded{
                 [&](const PollRequest& question) {
                   sampler_.look(question.depth, [this, number = question.number, asker = post.node](NodeView node) {
                     peers_.send(PeerChannel::To::one, PollReply{number, std::move(node)}, asker);
                   });
                 },
                 [&](PollReply& answer) { job_poll_.receive(std::move(answer)); },
                 [&](Alert&) {
                   if (hang_detector_) hang_detector_->alert();
                 },
                 [&](HangReport& report) {
                   hang_ = report.headline;
                   context_.reporter.report(HangFound{assignment_.attempt, std::move(report), is_echo});
                 },
                 [&](HangCleared&) {
                   hang_.clear();
                   context_.reporter.report(HangOver{assignment_.attempt, is_echo});
                 },
                 [&](Reports& batch) { reports_.merge(batch, post.node); },
                 [&](ReportsTaken& taken) { reports_.on_batches_taken(taken); },
             },
             *note);
}

void AttemptMonitor::look_here(JobPoll::Done done) {
  sampler_.look(Depth::gauges, [job = links_.outline(), done = std::move(done)](NodeView node) mutable {
    job.nodes = {std::move(node)};
    done(job);
  });
}

void AttemptMonitor::on_hang(const HangReport& report, const JobView& job) {
  peers_.send(PeerChannel::To::all, report);
  if (const auto file = context_.logs.open(fmt::format("attempt_{}/stacks.txt", assignment_.attempt)))
    context_.outputs.files().write(file, fmt::format("{}\n{}\n", report.headline, stacks_text(job)));
  const RankView* odd = odd_one_out(job);
  if (!report.fatal || odd == nullptr) return;
  const auto node = std::ranges::find_if(job.nodes, [&](const NodeView& each) {
    return !each.ranks.empty() && each.ranks.front().rank <= odd->rank && odd->rank <= each.ranks.back().rank;
  });
  abort(*odd, node->node_rank,
        {.status = {.code = kExitHung},
         .charge = odd->state == RankState::exited ? "exited while others waited for it" : "hung",
         .error = odd->error.empty() ? join(report.places, "\n") : odd->error,
         .error_source = odd->error.empty() ? "Where the ranks were" : "Its last stderr",
         .findings = report.findings});
}

void AttemptMonitor::on_timer_expired(const TimerRequest& request) {
  if (stopping_ || paused_) return;
  scan_.run([keeper = context_.keeper.pid()] { return ProcessTree::below(keeper); }, kScanInterval,
            [this, request](const std::optional<ProcessTree>& tree) {
              if (tree && !stopping_) enforce_timer(request, *tree);
            });
}

void AttemptMonitor::enforce_timer(const TimerRequest& request, const ProcessTree& tree) {
  for (const RankTracker& worker : sampler_.ranks()) {
    // Any other pid is a stranger's, or belongs to a process that has ended in time.
    if (std::ranges::count(tree.family_of(worker.root_pid()), request.pid, &ProcessInfo::pid) == 0) continue;
    const auto rank = worker.view(Depth::gauges, Clock::now());
    const auto text = fmt::format("overran its timer '{}'", request.scope);
    if (request.signal <= 0)
      return context_.reporter.warn(fmt::format("{} {}, which names no signal", identify(rank), text));
    abort(rank, assignment_.node_rank,
          {.status = {.code = kExitHung},
           .charge = text,
           .error = worker.stderr_tail().excerpt(),
           .error_source = "Its last stderr"});
    ::kill(request.pid, request.signal);
  }
}

void AttemptMonitor::on_gpu_lost(std::size_t worker, const std::string& reason) {
  if (context_.spec.rules.max_nodes > 1) return links_.send(protocol::Withdraw{reason});
  const RankTracker& owner = sampler_.ranks().at(worker);
  abort(owner.view(Depth::gauges, Clock::now()), assignment_.node_rank,
        {.status = {.code = 1},
         .charge = "lost its GPU",
         .error = owner.stderr_tail().excerpt(),
         .error_source = "Its last stderr",
         .final_because = reason});
}

void AttemptMonitor::abort(const RankView& rank, int node_rank, WorkerFailure failure) {
  failure.rank = rank.rank;
  failure.local_rank = rank.local_rank;
  failure.host = rank.host;
  failure.pid = rank.pid;
  failure.gpu = rank.gpu;
  if (failure.final_because.empty()) failure.final_because = context_.spec.why_final(failure.status.code);
  links_.send(protocol::Abort{assignment_.attempt, node_rank, std::move(failure)});
}

}  // namespace ddp::launcher
