#include "launcher/agent/run.hpp"

#include <cstdio>
#include <fstream>

#include "launcher/agent/agent.hpp"
#include "launcher/events/json_files.hpp"
#include "launcher/output/terminal.hpp"
#include "launcher/plan/survey.hpp"
#include "launcher/process/own_process.hpp"
#include "launcher/scheduler/slurm.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

using protocol::Verdict;

constexpr Duration kRequeueTimeout = 40s;  // Longer than scontrol itself is given.

bool is_failure(const Verdict& verdict) {
  return verdict.kind == Verdict::Kind::worker_failed || verdict.kind == Verdict::Kind::abandoned;
}

class Run {
 public:
  Run(JobSpec spec, const Environment& environment, Keeper& keeper, std::string scratch_path)
      : spec_(std::move(spec)),
        environment_(environment),
        keeper_(keeper),
        outputs_(loop_, [this](const std::string& text) { reporter_.warn("{}", text); }),
        reporter_(loop_, outputs_, spec_),
        scratch_(loop_, std::move(scratch_path),
                 {.on_stall = [this](const std::string& text) { warn_once(text); },
                  .on_cleaned = [this] { logs_->restore(); }}) {}

  int to_the_end() {
    std::optional<Verdict> verdict;
    std::string refusal;
    int status = 1;
    try {
      verdict = launch();
      status = verdict->exit_status;
    } catch (const std::exception& error) {
      refusal = error.what();
      status = LaunchError::exit_status(error);
    }
    const auto ended_at = Clock::now();
    if (verdict) {
      const auto otherwise = verdict->exit_status == 0 ? Ledger::End::succeeded : Ledger::End::stopped;
      ended_.ledger = record_->finish(is_failure(*verdict) ? Ledger::End::failed : otherwise, ended_at);
    }
    keeper_.take_socket();
    settle_files(verdict);
    if (verdict) {
      report_end(*verdict, ended_at - started_);
    } else {
      reporter_.refuse(refusal);
    }
    // Not cut short, or the final message would be lost.
    reporter_.when_concluded([this] { loop_.stop(); });
    loop_.run();
    flush(verdict ? verdict->kind : Verdict::Kind::abandoned);
    if (logs_ && (logs_->is_unsettled() || (logs_->kept() && outputs_.files().backlog() > 0)))
      leave_closing_to_a_child();
    return status;
  }

 private:
  Verdict launch() {
    auto notices = spec_.notices;
    const auto tell = [this](const Notice& notice) { reporter_.report(notice); };
    resolve_own_addresses(spec_, [&](const Notice& notice) { notices.push_back(notice); });
    const NodePlan plan = plan_node(spec_, survey_machine(spec_, tell), environment_);

    logs_.emplace(
        loop_, outputs_.files(), spec_, environment_,
        LogFolder::Handlers{.on_trouble = [this](const std::string& text) { warn_once(text); },
                            .on_temporary = [this](const std::string& folder) { keeper_.remove_if_orphaned(folder); }});
    record_.emplace(loop_, *logs_, started_);
    reporter_.set_event_log(logs_->open("events.jsonl", LogFolder::Content::whole_lines));
    reporter_.report(JobStarted{spec_.endpoint.job, spec_.node.name, ::getpid(), spec_.program.whole_command()});
    for (const auto& notice : notices) tell(notice);
    for (const auto& notice : plan.notices) tell(notice);

    if (spec_.checkpoints) checkpoints_.emplace(loop_, spec_, reporter_);
    Verdict verdict = supervise({spec_, plan, environment_, loop_, keeper_, scratch_, outputs_, *logs_, reporter_,
                                 *record_, saves_, checkpoints_ ? &*checkpoints_ : nullptr});
    if (verdict.exit_status != 0) ended_.cut_off = saves_.cut_off_files();
    if (checkpoints_) conclude_checkpoints(verdict);
    if (is_time_up_ && verdict.kind == Verdict::Kind::stopped) {
      verdict.reason = "stopped before SLURM's time limit";
      if (spec_.checkpoints->at_time_limit == CheckpointSpec::AtTimeLimit::requeue)
        requeue(spec_.checkpoints->slurm_job);
    } else if (spec_.requeue && spec_.requeue->signal == verdict.signal) {
      requeue(spec_.requeue->slurm_job);
    }
    return verdict;
  }

  /// Before a requeue, so that the next launch finds the record.
  void conclude_checkpoints(const Verdict& verdict) {
    await([&](const io::Callback& done) { checkpoints_->when_concluded(done); });
    if (checkpoints_->newest_is_unknown()) return;
    if (const auto newest = checkpoints_->newest()) ended_.checkpoint = newest->path;
    if (verdict.exit_status != 0) record_->ledger().lose(checkpoints_->saved_at(), Clock::now());
  }

  Verdict supervise(const Context& context) {
    const TerminalModes modes;
    Agent agent(context);
    Verdict verdict = agent.run();
    keeper_.remove_if_orphaned({});  // The keeper ends with the agent, and the logs are still needed.
    ended_ = {.was_spare = !agent.started_workers(), .first_failure = agent.first_failure(), .sender = agent.sender()};
    if (is_failure(verdict) && !ended_.was_spare) logs_->keep();
    speaks_for_job_ = agent.speaks_for_job();
    is_time_up_ = agent.is_time_up();
    return verdict;
  }

  /// No signal cuts this short, since SLURM sends its own meanwhile.
  void requeue(const std::string& job) {
    const auto act = [speaks = speaks_for_job_, job, environment = environment_]() -> std::optional<Notice> {
      if (speaks) return requeue_slurm_job(job, environment);
      await_requeue(environment);
      return std::nullopt;
    };
    io::Background background(loop_);
    background.run(act, kRequeueTimeout, [this](const auto& answer) {
      if (!answer) reporter_.warn("could not requeue the job: scontrol could not be started in time");
      if (answer && *answer) reporter_.report(**answer);
      loop_.stop();
    });
    loop_.run();
  }

  void warn_once(const std::string& text) { reporter_.report_once(Notice::warning("{}", text)); }

  /// Side by side, since each may be on a file system of its own.
  void settle_files(const std::optional<Verdict>& verdict) {
    await([&](const io::Callback& done) {
      const auto one_done = io::after_calls(logs_ ? 3 : 2, done);
      scratch_.remove(one_done);
      if (logs_) logs_->settle(one_done);
      const auto path = environment_.non_empty("TORCHELASTIC_ERROR_FILE");
      if (!path || !verdict || !is_failure(*verdict)) return one_done();
      write_own_error_file(*path, *verdict, one_done);
    });
  }

  void write_own_error_file(const std::string& path, const Verdict& verdict, const io::Callback& done) {
    const auto write = [path, text = format_error_file(verdict, std::chrono::system_clock::now())] {
      return static_cast<bool>(std::ofstream(path) << text << std::flush);
    };
    own_error_file_.run(write, kFileTimeout, [this, path, done](std::optional<bool> written) {
      if (!written.value_or(false)) reporter_.warn("cannot write TORCHELASTIC_ERROR_FILE, {}", path);
      done();
    });
  }

  void report_end(const Verdict& verdict, Duration lasted) {
    auto ended = ended_;
    ended.verdict = verdict;
    ended.lasted = lasted;
    if (logs_->kept() && logs_->exists()) ended.log_folder = logs_->path();
    if (const auto file = logs_->kept() ? logs_->open("report.json", LogFolder::Content::whole_lines) : nullptr)
      outputs_.files().write(file, report_file(spec_.endpoint.job, ended, std::chrono::system_clock::now()));
    reporter_.report(ended);
  }

  void flush(Verdict::Kind end) {
    const auto timeout = end == Verdict::Kind::stopped     ? flush_timeout::kWhenStopped
                         : end == Verdict::Kind::succeeded ? flush_timeout::kOnSuccess
                                                           : flush_timeout::on_failure(spec_);
    if (logs_ && logs_->kept()) {
      // Workers' output may be what the job was run for. The launcher's own records are not worth a node's hour.
      const auto for_files = logs_->holds_output() ? timeout : std::min(timeout, flush_timeout::on_failure(spec_));
      await([&](const io::Callback& done) { outputs_.files().flush(for_files, done); });
    }
    await([&](const io::Callback& done) { outputs_.flush(timeout, done); });
  }

  /// Runs the loop until `start` calls back. A stop signal cuts this wait and every later one short, but leaves time
  /// for a disk or a console that works.
  void await(const std::function<void(const io::Callback&)>& start) {
    const io::Lifetime wait;
    const io::Callback end = wait.guard([this] { loop_.stop(); });
    io::Timer cut_short(loop_);
    if (hurried_) cut_short.after(flush_timeout::kWhenStopped, end);
    const SignalWatcher signals(loop_, without_ignored(spec_.stop_signals), [&](int) {
      if (!hurried_) cut_short.after(flush_timeout::kWhenStopped, end);
      hurried_ = true;
    });
    start(end);
    loop_.run();
  }

  JobSpec spec_;
  const Environment& environment_;
  Keeper& keeper_;
  TimePoint started_ = Clock::now();
  io::EventLoop loop_;
  Outputs outputs_;
  Reporter reporter_;
  ScratchFolder scratch_;
  std::optional<LogFolder> logs_;
  std::optional<RunRecord> record_;
  SaveHistory saves_{started_};
  std::optional<CheckpointCatalog> checkpoints_;
  io::Background own_error_file_{loop_};
  bool speaks_for_job_ = false;
  bool is_time_up_ = false;
  JobEnded ended_;  // What the agent knew of it.
  bool hurried_ = false;
};

}  // namespace

int run_job(JobSpec spec, const Environment& environment, std::span<char*> argv) {
  if (spec.scheduler && spec.scheduler->is_extra_task) {
    std::fputs("ddplaunch: another task starts this node's workers, so this one exits\n", stderr);
    return 0;
  }
  prepare_process();
  block_signals(watched_signals(spec));
  const auto scratch = choose_scratch_path(environment);
  Keeper keeper(argv, scratch);
  raise_descriptor_limit();  // After the keeper's start, so that workers keep the limit that the user set.
  return Run(std::move(spec), environment, keeper, scratch).to_the_end();
}

}  // namespace ddp::launcher
