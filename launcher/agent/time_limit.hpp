#pragma once

#include "launcher/checkpoints/catalog.hpp"
#include "launcher/checkpoints/save_forecast.hpp"
#include "launcher/context.hpp"

namespace ddp::launcher {

/// --at-time-limit: tells when the job has saved the last checkpoint that fits before SLURM's limit.
class TimeLimit {
 public:
  /// `on_time_up` is called at most once, and never before a checkpoint has been saved, so that a job which cannot
  /// reach one is not requeued for ever.
  TimeLimit(const Context& context, io::Callback on_time_up)
      : context_(context), on_time_up_(std::move(on_time_up)), forecast_(Clock::now()) {}
  TimeLimit(TimeLimit&&) = delete;

  void attempt_started() { forecast_.restarted(Clock::now()); }
  void saved(TimePoint at);
  /// It then has a child process, which nobody else may reap.
  bool is_asking_slurm() const { return slurm_.awaited(); }

 private:
  /// An administrator may have changed the limit.
  void ask_slurm(io::Callback done);
  void stop_unless_next_fits();
  void stop_at_last_moment();

  const Context& context_;
  io::Callback on_time_up_;
  SaveForecast forecast_;
  TimePoint limit_ = kNever;
  TimePoint asked_at_ = TimePoint::min();
  io::Timer last_moment_{context_.loop};
  io::Background slurm_{context_.loop};
};

}  // namespace ddp::launcher
