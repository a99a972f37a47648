#include "launcher/monitor/rank_tracker.hpp"

#include <algorithm>

namespace ddp::launcher {
namespace {

constexpr std::size_t kTailSize = 512;
constexpr Duration kRateWindow = 10s;
constexpr std::uint64_t kRealWork = std::uint64_t{1} << 20;  // Polling a file moves far less between two looks.
constexpr std::size_t kMostSockets = 16;
constexpr std::size_t kLogPrefixSize = 80;

/// What our library or PyTorch's watchdog says about a long wait, which is the opposite of progress.
bool is_remark_on_a_wait(std::string_view bytes) {
  const auto start = bytes.substr(0, kLogPrefixSize);
  return contains(start, " ProcessGroupNCCL.cpp:") ||
         (start.starts_with("ddp: ") && bytes.find('\n') + 1 == bytes.size());
}

}  // namespace

void RankTracker::wrote(Stream stream, std::string_view bytes, TimePoint now) {
  if (stream == Stream::err) stderr_tail_.append(bytes, now);
  if (!is_remark_on_a_wait(bytes)) progressed_at_ = now;
  wrote_at_ = now;
  output_tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), kTailSize));
  if (output_tail_.size() > 2 * kTailSize) output_tail_.erase(0, output_tail_.size() - kTailSize);
}

void RankTracker::reported(std::optional<std::int64_t> step, TimePoint now) {
  progressed_at_ = now;
  if (!step || step == view_.step) return;
  if (step < view_.step || marks_.empty()) marks_.assign(3, {*step, now});
  view_.step = step;
  marks_[2] = {*step, now};
  if (now - marks_[1].at >= kRateWindow) marks_ = {marks_[1], marks_[2], marks_[2]};
}

void RankTracker::exited(int status, TimePoint now) {
  view_ = {.rank = view_.rank,
           .local_rank = view_.local_rank,
           .host = view_.host,
           .pid = view_.pid,
           .state = RankState::exited,
           .exit_status = status,
           .joined = view_.joined,
           .gpu = view_.gpu,
           .step = view_.step};
  root_pid_ = 0;
  unfinished_.clear();
  progressed_at_ = now;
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
  if (sample.moving || (differs && !halts && *sampled_at_ >= progressed_at_)) progressed_at_ = now;
  // If the rank still gets on, what was stopped is only a helper.
  const bool gets_on = view_.state == RankState::stopped && progressed_at_ > still_since_;
  if (!sampled_at_ || sample.moving || differs || halts || gets_on || whereabouts(before) != whereabouts(view_))
    still_since_ = now;
  sampled_at_ = now;
  position_ = sample.position;
  bytes_moved_ = sample.bytes_moved;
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
  if (view.state == RankState::raised) view.error = stderr_tail_.excerpt();
  // A rank may start a call early and go on. No call holds it up in the DataLoader.
  if (view.waiting_in.empty() && !view.loading) view.waiting_in = unfinished_;
  if (depth == Depth::full) view.gave_up = stderr_tail_.ends_with_giving_up();
  if (depth != Depth::full) view.stack.clear();
  if (depth != Depth::pulse) view.last_output = last_line(output_tail_);
  view.rate = rate(now);
  return view;
}

}  // namespace ddp::launcher
