#include "launcher/agent/time_limit.hpp"

#include "launcher/scheduler/slurm.hpp"

namespace ddp::launcher {

constexpr Duration kAskSlurmEvery = 5min;
constexpr Duration kSlurmTimeout = 5s;

void TimeLimit::saved(TimePoint at) {
  forecast_.saved(at);
  if (slurm_.awaited() || (forecast_.next_fits_before(limit_) && Clock::now() < asked_at_ + kAskSlurmEvery)) return;
  ask_slurm([this] { stop_unless_next_fits(); });
}

void TimeLimit::ask_slurm(io::Callback done) {
  asked_at_ = Clock::now();
  const auto ask = [job = context_.spec.checkpoints->slurm_job, environment = context_.environment] {
    return slurm_time_limit(job, environment);
  };
  slurm_.run(ask, kSlurmTimeout, [this, done = std::move(done)](const auto& answer) {
    if (answer && *answer) {
      limit_ = **answer;
    } else if (limit_ == kNever) {
      context_.reporter.report_once(Notice::warning(
          "--at-time-limit does not know the job's time limit: squeue gave none, and SLURM_JOB_END_TIME is not set"));
    }
    done();
  });
}

void TimeLimit::stop_unless_next_fits() {
  if (!on_time_up_ || limit_ == kNever) return;
  if (forecast_.next_fits_before(limit_)) return stop_at_last_moment();
  context_.reporter.report(
      Notice::info("SLURM's time limit is in {}, and checkpoints have been up to {} apart, so the job stops now",
                   rounded_duration(limit_ - Clock::now()), rounded_duration(forecast_.interval())));
  io::call_once(on_time_up_);
}

/// For a checkpoint that takes longer than those before it.
void TimeLimit::stop_at_last_moment() {
  last_moment_.at(limit_ - SaveForecast::kTimeToStop, [this] {
    ask_slurm([this] {
      if (!on_time_up_ || limit_ == kNever) return;
      if (limit_ - Clock::now() > 2 * SaveForecast::kTimeToStop) return stop_at_last_moment();
      context_.reporter.warn("the next checkpoint has not come before SLURM's time limit, so the job stops without it");
      io::call_once(on_time_up_);
    });
  });
}

}  // namespace ddp::launcher
