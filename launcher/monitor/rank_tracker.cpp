#include "launcher/monitor/rank_tracker.hpp"

#include <algorithm>

namespace ddp::launcher {
namespace {

constexpr std::size_t kTailSize = 2048;
constexpr Duration kRateWindow = 10s;
constexpr std::uint64_t kRealWork = std::uint64_t{1} << 20;  // Polling a file moves far less between two looks.
constexpr std::size_t kMostSockets = 16;
constexpr std::size_t kMostMetrics = 32;
constexpr std::size_t kLogPrefixSize = 80;

constexpr double kBusy = 0.5;                // Of a core, with the time for which a thread has waited for one.
constexpr Duration kOrderOfStreams = 100ms;  // What is written to both within this may be read in either order.

/// What PyTorch's watchdog says about a long wait. Without the hook, nothing else shows that it is a thread's.
bool is_remark_on_a_wait(std::string_view bytes) {
  return contains(bytes.substr(0, kLogPrefixSize), " ProcessGroupNCCL.cpp:");
}

/// The program's work is then on other threads.
bool waits_for_threads(const Frame& frame) {
  return is_library(frame.file) &&
         (frame.function == "join" || frame.function == "_shutdown" || frame.function == "run_until_complete" ||
          contains(frame.file, "/concurrent/futures/") || contains(frame.file, "/multiprocess"));
}

}  // namespace

void RankTracker::wrote(Stream stream, std::string_view bytes, TimePoint now) {
  if (stream == Stream::err) stderr_tail_.append(bytes, now);
  if (stream == Stream::out) stdout_at_ = now;
  if (!is_remark_on_a_wait(bytes)) unjudged_output_at_ = now;
  wrote_at_ = now;
  output_tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), kTailSize));
  if (output_tail_.size() > 2 * kTailSize) output_tail_.erase(0, output_tail_.size() - kTailSize);
}

void RankTracker::reported(std::optional<std::int64_t> step, TimePoint now) {
  progressed_at_ = advanced_at_ = now;
  if (!step || (reports_steps_ && step == view_.step)) return;
  if (!reports_steps_ || step < view_.step) marks_.assign(3, {*step, now});
  reports_steps_ = true;
  history_.reported(*step, now);
  stepped_at_ = now;
  view_.step = step;
  marks_[2] = {*step, now};
  if (now - marks_[1].at >= kRateWindow) marks_ = {marks_[1], marks_[2], marks_[2]};
}

void RankTracker::measured(const Metrics& metrics) {
  for (const auto& [name, value] : metrics) {
    if (metrics_.size() < kMostMetrics || metrics_.contains(name)) metrics_[name] = value;
  }
}

void RankTracker::clocked(const StepSample& clock) {
  history_.clocked(clock);
  waiting_since_ = root_pid_ == 0 ? std::nullopt : clock.waiting_since;
  stepped_at_ = std::max(stepped_at_, clock.last_step_at);
  advanced_at_ =
      std::max({advanced_at_, clock.last_step_at.value_or(TimePoint()), clock.last_wait_at.value_or(TimePoint())});
  progressed_at_ = std::max(progressed_at_, advanced_at_);
  if (reports_steps_ || clock.latest.empty()) return;
  const auto& last = clock.latest.back();
  // The newest step from before the window, so that slow steps have a rate too.
  auto first = std::ranges::find_if(clock.latest, [&](const auto& step) { return last.at - step.at < kRateWindow; });
  if (first != clock.latest.begin()) --first;
  marks_ = {{first->number, first->at}, {last.number, last.at}, {last.number, last.at}};
  view_.step = last.number;
}

/// Whether it has printed a traceback, and neither trained nor printed a result since.
bool RankTracker::has_unresolved_error() const {
  const auto at = stderr_tail_.last_traceback_at();
  return at && advanced_at_ < *at && stdout_at_ < *at + kOrderOfStreams;
}

void RankTracker::exited(int status, TimePoint now) {
  view_ = {.rank = view_.rank,
           .local_rank = view_.local_rank,
           .host = view_.host,
           .pid = view_.pid,
           .state = RankState::exited,
           .exit_status = status,
           .place = python_end_.exit_code == status ? python_end_.exit_place : "",
           .joined = view_.joined,
           .gpu = view_.gpu,
           .step = view_.step};
  root_pid_ = 0;
  unfinished_.clear();
  waiting_since_.reset();
  progressed_at_ = now;
  ended_on_error_ = status == 0 && stderr_tail_.raised_at(now) && has_unresolved_error();
}

bool RankTracker::is_busy(const RankSample& sample, TimePoint now) const {
  Duration used{};
  for (const auto& [thread, total] : sample.runnable) {
    const auto earlier = runnable_.find(thread);
    used += total - (earlier == runnable_.end() ? Duration::zero() : earlier->second);
  }
  return sample.cpu_percent >= 100 * kBusy || (sampled_at_ && used >= (now - *sampled_at_) * kBusy);
}

/// Where it cannot be told, it is.
bool RankTracker::is_output_its_own(const RankSample& sample) const {
  if (sample.call && sample.call->waiting) return false;
  if (!sample.python || !sample.written || sample.written != written_ || sample.awaits_child) return true;
  const auto& stack = sample.python->stack;
  return std::any_of(stack.begin(), std::ranges::find_if_not(stack, is_library, &Frame::file), waits_for_threads);
}

void RankTracker::sampled(const RankSample& sample, Depth depth, TimePoint now) {
  if (root_pid_ == 0 || sample.pid == 0) return;
  view_.cpu_percent = sample.cpu_percent;
  view_.memory = sample.memory;
  if (depth == Depth::gauges) return;

  const auto before = view_;
  locate(sample, view_);
  view_.pid = sample.pid;
  view_.store_sockets = sample.store_sockets;
  view_.store_sockets.resize(std::min(view_.store_sockets.size(), kMostSockets));
  const auto python = sample.python.value_or(PythonAnswer());
  view_.joining = python.joining;
  view_.recorder = python.recorder;
  view_.positions = python.positions;
  unfinished_ = sample.moving ? "" : python.unfinished;
  view_.joined |= !sample.store_sockets.empty() || python.in_group || (sample.call && sample.call->operation != "init");
  if (python.exiting && stderr_tail_.ends_with_traceback()) view_.state = RankState::raised;

  // What differs from a look before the last sign of progress may be just that progress.
  const bool comparable = sampled_at_ && before.pid == view_.pid && !position_.empty() && !sample.position.empty();
  const auto has_worked = [&](const auto& process) {
    const auto earlier = bytes_moved_.find(process.first);
    return earlier != bytes_moved_.end() && process.second >= earlier->second + kRealWork;
  };
  const bool differs =
      (comparable && position_ != sample.position) || std::ranges::any_of(sample.bytes_moved, has_worked);
  const bool halts = view_.halted() && !before.halted();
  // These two names are guesses, from calls that compute as well as wait.
  const bool may_compute =
      view_.waiting_in.empty() || view_.waiting_in == "backward" || view_.waiting_in == "DistributedDataParallel";
  view_.working = may_compute && unfinished_.empty() && !view_.halted() && is_busy(sample, now);
  if (is_output_its_own(sample)) progressed_at_ = may_have_progressed_at();
  unjudged_output_at_ = {};
  if (sample.moving || (differs && !halts && *sampled_at_ >= progressed_at_)) progressed_at_ = now;
  // If the rank still gets on, what was stopped is only a helper.
  const bool gets_on = view_.state == RankState::stopped && progressed_at_ > still_since_;
  if (!sampled_at_ || sample.moving || differs || halts || gets_on || advanced_at_ > still_since_ ||
      whereabouts(before) != whereabouts(view_))
    still_since_ = now;
  sampled_at_ = now;
  position_ = sample.position;
  bytes_moved_ = sample.bytes_moved;
  runnable_ = sample.runnable;
  written_ = sample.written;
}

std::optional<double> RankTracker::rate(TimePoint now) const {
  if (marks_.empty() || root_pid_ == 0 || marks_[2].step == marks_[0].step) return std::nullopt;
  const auto steps = static_cast<double>(marks_[2].step - marks_[0].step);
  const double busy = to_seconds(marks_[2].at - marks_[0].at);
  // Once the next step is overdue, the wait counts too.
  const double seconds = busy + std::max(0.0, to_seconds(now - marks_[2].at) - std::max(2 * busy / steps, 1.0));
  return seconds > 0 ? std::optional(steps / seconds) : std::nullopt;
}

RankView RankTracker::view(Depth depth, TimePoint now) const {
  RankView view = view_;
  if (sampled_at_) view.still_for = to_seconds(*sampled_at_ - still_since_);
  if (wrote_at_) view.silent_for = to_seconds(now - *wrote_at_);
  // Python answers no more once it shuts down, which can take seconds.
  if (view.recorder.empty() && (root_pid_ == 0 || python_end_.pid == view.pid)) view.recorder = python_end_.recorder;
  if (view.state == RankState::raised) view.error = stderr_tail_.excerpt();
  if (depth == Depth::full && root_pid_ != 0 && has_unresolved_error()) view.exception = stderr_tail_.last_exception();
  // A rank may start a call early and go on. No call holds it up in the DataLoader.
  if (view.waiting_in.empty() && !view.in_loader) view.waiting_in = unfinished_;
  if (waiting_since_ && waits(view)) view.still_for = std::max(view.still_for, to_seconds(now - *waiting_since_));
  if (depth == Depth::full) view.gave_up = stderr_tail_.ends_with_giving_up();
  if (depth != Depth::full) view.stack.clear();
  if (depth != Depth::pulse) view.last_output = last_line(output_tail_);
  if (depth == Depth::status || depth == Depth::full) view.metrics = metrics_;
  if (const auto shares = root_pid_ != 0 ? history_.recent_shares() : std::nullopt) {
    view.waiting = shares->waiting;
    view.loading = shares->loading;
  }
  view.rate = rate(now);
  return view;
}

}  // namespace ddp::launcher
