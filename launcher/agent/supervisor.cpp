#include "launcher/agent/supervisor.hpp"

#include <algorithm>
#include <csignal>

#include "launcher/process/keeper.hpp"

namespace ddp::launcher {
namespace {

using Type = Packet::Type;

constexpr Duration kTimeToDie = 2s;
constexpr Duration kTimeToShowCause = 5s;
constexpr Duration kTimeToSettle = 100ms;  // For helpers, such as a tee, that end by themselves after their rank.
constexpr Duration kReportAfter = 3s;

/// Whether the deadline has come. It comes once.
bool due(TimePoint& deadline, TimePoint now) {
  if (now < deadline) return false;
  deadline = kNever;
  return true;
}

}  // namespace

bool Supervisor::worker_ended(int index, ExitStatus status, TimePoint now) {
  Worker& worker = workers_.at(static_cast<std::size_t>(index));
  worker.status = status;
  worker.ended_at = now;
  worker.killed = killing_ && status.signal == SIGKILL;
  worker.told = killing_ || (stop_ && !(worker.spared && signal_spared_at_ != kNever));
  --running_;
  if (running_ == 0) plan_sweep(now);
  if (!worker.told && status.shell_status() == 128 + SIGTERM) finish_not_before_ = now + timing_.shutdown_window;
  return awaits_cause() && !worker.told && !status.success();
}

void Supervisor::plan_sweep(TimePoint now) {
  if (stop_) {
    start_grace(now);
    const auto wait = killing_ ? Duration::zero() : std::min(timing_.wait_for_children, (kill_at_ - now) / 2);
    sweep_at_ = std::max(now + wait, stop_asked_at_ + timing_.broadcast_window);
    return;
  }
  sweep_at_ = now + std::max(kTimeToSettle, timing_.wait_for_children);
  if (timing_.wait_for_children > kReportAfter) report_children_at_ = now + kReportAfter;
  start_grace(now + timing_.wait_for_children);
}

void Supervisor::all_gone(TimePoint now) {
  if (running_ > 0) return;
  sweep_at_ = report_at_ = report_children_at_ = kill_at_ = give_up_at_ = kNever;
  // A broadcast may end the workers before it reaches the launcher, which must still hear of it.
  finish_at_ = std::min(finish_at_, std::max(now + timing_.broadcast_window, finish_not_before_));
}

void Supervisor::call_off(TimePoint now) {
  for (Worker& worker : workers_) worker = {.status = ExitStatus(), .ended_at = now, .told = true};
  running_ = 0;
  all_gone(now);
}

void Supervisor::stop(const protocol::Stop& stop, const std::vector<int>& dying, TimePoint now) {
  if (!stop.after_failure && outside_stop_signal_ == 0) outside_stop_signal_ = stop.signal;
  const bool ends_wait = stop_ && stop_->await_cause && !stop.await_cause && signal_spared_at_ != kNever;
  if (stop_ && !ends_wait) return;
  stop_ = stop;
  stop_asked_at_ = now;
  if (waits_for_children() && sweep_at_ != kNever && !killing_) {
    kill_at_ = report_at_ = report_children_at_ = kNever;
    plan_sweep(now);
  }
  if (running_ == 0 || killing_) return;
  signal_at_ = now + (stop.after_failure ? Duration::zero() : timing_.broadcast_window);
  for (Worker& worker : workers_) worker.spared = stop.await_cause;
  for (const int index : dying) workers_.at(static_cast<std::size_t>(index)).spared = true;
  const auto respite = std::min(stop.await_cause ? kTimeToShowCause : kTimeToDie, timing_.grace / 2);
  signal_spared_at_ = stop.await_cause || !dying.empty() ? std::min(signal_spared_at_, now + respite) : kNever;
  start_grace(signal_at_);
}

void Supervisor::start_grace(TimePoint from) {
  if (killing_ || kill_at_ != kNever) return;
  kill_at_ = from + timing_.grace;
  if (timing_.grace > kReportAfter) report_at_ = from + kReportAfter;
}

void Supervisor::kill(TimePoint now) {
  if (killing_) return;
  killing_ = true;
  if (finish_at_ != kNever) return;
  signal_at_ = signal_spared_at_ = report_at_ = kill_at_ = kNever;
  give_up_at_ = now + kKillTimeout;
  actions_.emplace_back(Packet{.type = Type::signal_all, .value = SIGKILL});
}

void Supervisor::forward(int signal, TimePoint now) { forwards_.emplace(signal, now); }

void Supervisor::advance(TimePoint now) {
  if (finished_) return;
  std::erase_if(forwards_, [&](const auto& forward) {
    const auto [signal, asked_at] = forward;
    if (now < asked_at + timing_.broadcast_window) return false;
    if (!was_broadcast(signal, asked_at)) signal_ranks(Type::notify_rank, signal, false);
    return true;
  });
  const bool all_were_told = stop_ && was_broadcast(stop_->signal, stop_asked_at_);
  if (due(signal_at_, now) && !all_were_told) signal_ranks(Type::stop_rank, stop_->signal, false);
  if (due(signal_spared_at_, now) && !all_were_told) signal_ranks(Type::stop_rank, stop_->signal, true);
  if (due(sweep_at_, now) && !all_were_told) actions_.emplace_back(Packet{.type = Type::sweep});
  if (due(report_at_, now) && kill_at_ > now) actions_.emplace_back(ReportStragglers{kill_at_ - now});
  if (due(report_children_at_, now)) actions_.emplace_back(ReportChildren{});
  if (due(kill_at_, now)) kill(now);
  if (now >= finish_at_ || now >= give_up_at_) {
    finished_ = true;
    actions_.emplace_back(Finish{.survivors = now >= give_up_at_});
  }
}

TimePoint Supervisor::next_deadline() const {
  if (finished_) return kNever;
  if (!actions_.empty()) return {};
  auto next = std::min(
      {signal_at_, signal_spared_at_, sweep_at_, report_at_, report_children_at_, kill_at_, give_up_at_, finish_at_});
  for (const auto& forward : forwards_) next = std::min(next, forward.second + timing_.broadcast_window);
  return next;
}

void Supervisor::signal_ranks(Type type, int signal, bool spared) {
  for (int index = 0; const Worker& worker : workers_) {
    if (!worker.status && (type == Type::notify_rank || worker.spared == spared))
      actions_.emplace_back(Packet{.type = type, .worker = index, .value = signal});
    ++index;
  }
}

bool Supervisor::was_broadcast(int signal, TimePoint asked_at) const {
  const auto seen = broadcasts_.find(signal);
  return timing_.broadcast_window > Duration::zero() && seen != broadcasts_.end() &&
         seen->second >= asked_at - timing_.broadcast_window;
}

Supervisor::Fate Supervisor::fate(int index) const {
  const Worker& worker = workers_.at(static_cast<std::size_t>(index));
  if (!worker.status || worker.killed) return Fate::killed;
  const bool ended_by_broadcast = was_broadcast(outside_stop_signal_, stop_asked_at_) &&
                                  worker.ended_at >= broadcasts_.at(outside_stop_signal_) - timing_.broadcast_window;
  if (ended_by_broadcast) return Fate::stopped;
  if (!worker.told) return worker.status->success() ? Fate::finished : Fate::failed;
  const bool obeyed = !stop_ || worker.status->success() ||
                      worker.status->shell_status() == ExitStatus{.signal = stop_->signal}.shell_status();
  return obeyed ? Fate::stopped : Fate::failed_to_stop;
}

}  // namespace ddp::launcher
