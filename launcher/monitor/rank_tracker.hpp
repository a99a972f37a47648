#pragma once

#include "launcher/diagnosis/memory.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"
#include "launcher/diagnosis/view.hpp"
#include "launcher/monitor/probe.hpp"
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
  void exited(int status, TimePoint now);
  void sampled(const RankSample& sample, Depth depth, TimePoint now);

  int rank() const { return view_.rank; }
  /// Of the process that the launcher started; 0 before that and after its exit.
  int root_pid() const { return root_pid_; }
  /// Of its main process as last seen, also after its exit.
  int pid() const { return view_.pid; }
  TimePoint progressed_at() const { return progressed_at_; }
  bool has_written() const { return wrote_at_.has_value(); }
  const StderrTail& stderr_tail() const { return stderr_tail_; }

  RankView view(Depth depth, TimePoint now) const;

 private:
  struct Mark {
    std::int64_t step;
    TimePoint at;
  };

  std::optional<double> rate(TimePoint now) const;

  RankView view_;
  int root_pid_ = 0;
  TimePoint progressed_at_;
  std::optional<TimePoint> wrote_at_;
  std::string output_tail_;
  StderrTail stderr_tail_;

  std::optional<TimePoint> sampled_at_;
  TimePoint still_since_;
  std::string position_;
  std::string unfinished_;  // Not in view_, since it depends on how deep the look was, and so shows no movement.
  std::map<int, std::uint64_t> bytes_moved_;

  std::vector<Mark> marks_;  // Two that are far enough apart to give a rate, and the latest.
};

}  // namespace ddp::launcher
