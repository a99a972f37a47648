#pragma once

#include "launcher/diagnosis/hook_note.hpp"
#include "launcher/diagnosis/memory.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"
#include "launcher/diagnosis/view.hpp"
#include "launcher/monitor/probe.hpp"
#include "launcher/pace/step_history.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// All that is known of one rank in one attempt, and when it last made progress. Pure.
class RankTracker {
 public:
  /// `identity` has its ranks, host and GPU.
  RankTracker(RankView identity, TimePoint now) : view_(std::move(identity)), progressed_at_(now) {}

  void started(int pid) { view_.pid = root_pid_ = pid; }
  void wrote(Stream stream, std::string_view bytes, TimePoint now);
  void reported(std::optional<std::int64_t> step, TimePoint now);
  void measured(const Metrics& metrics);
  void clocked(const StepSample& clock);
  void noted(const HookNote& note) { python_end_.add(note); }
  void hid_steps() { has_hidden_steps_ = true; }
  void exited(int status, TimePoint now);
  void sampled(const RankSample& sample, Depth depth, TimePoint now);

  int rank() const { return view_.rank; }
  /// Of the process that the launcher started; 0 before that and after its exit.
  int root_pid() const { return root_pid_; }
  /// Of its main process as last seen, also after its exit.
  int pid() const { return view_.pid; }
  /// Output counts once a look has shown that it was not a background thread's.
  TimePoint progressed_at() const { return progressed_at_; }
  /// The same, giving the latest output the benefit of the doubt.
  TimePoint may_have_progressed_at() const { return std::max(progressed_at_, unjudged_output_at_); }
  std::optional<TimePoint> wrote_at() const { return wrote_at_; }
  std::optional<TimePoint> stepped_at() const { return stepped_at_; }
  /// Whether a graph takes its steps, so that nobody can tell when the last one was.
  bool hides_steps() const { return has_hidden_steps_ && !reports_steps_ && root_pid_ != 0; }
  /// As a shell would give it.
  std::optional<int> exit_status() const { return view_.exit_status; }
  bool reports_steps() const { return reports_steps_; }
  std::optional<std::int64_t> step() const { return view_.step; }
  StepHistory& history() { return history_; }
  const StepHistory& history() const { return history_; }
  std::optional<TimePoint> waiting_since() const { return waiting_since_; }
  const PythonEnd& python_end() const { return python_end_; }
  /// The last lines of both streams, or nothing if it has written only to stderr.
  std::string last_output() const { return stdout_at_ != TimePoint() ? last_lines(output_tail_) : ""; }
  /// Whether it has exited with status 0 just after printing a traceback.
  bool ended_on_error() const { return ended_on_error_; }
  const StderrTail& stderr_tail() const { return stderr_tail_; }

  RankView view(Depth depth, TimePoint now) const;

 private:
  struct Mark {
    std::int64_t step;
    TimePoint at;
  };

  std::optional<double> rate(TimePoint now) const;
  bool is_busy(const RankSample& sample, TimePoint now) const;
  bool is_output_its_own(const RankSample& sample) const;
  bool has_unresolved_error() const;

  RankView view_;
  int root_pid_ = 0;
  TimePoint progressed_at_;
  std::optional<TimePoint> wrote_at_;
  TimePoint unjudged_output_at_;
  TimePoint advanced_at_;  // By a step, a collective or a report.
  TimePoint stdout_at_;
  std::string output_tail_;
  StderrTail stderr_tail_;
  PythonEnd python_end_;
  bool ended_on_error_ = false;

  std::optional<TimePoint> sampled_at_;
  TimePoint still_since_;
  std::string position_;
  std::string unfinished_;  // Not in view_, since it depends on how deep the look was, and so shows no movement.
  std::map<int, std::uint64_t> bytes_moved_;
  std::map<int, Duration> runnable_;
  std::optional<std::uint64_t> written_;

  bool reports_steps_ = false;  // Its own numbers then stand in place of the clock's.
  bool has_hidden_steps_ = false;
  std::optional<TimePoint> stepped_at_;
  std::optional<TimePoint> waiting_since_;
  StepHistory history_;
  Metrics metrics_;
  std::vector<Mark> marks_;  // Two that are far enough apart to give a rate, and the latest.
};

}  // namespace ddp::launcher
