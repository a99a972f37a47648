#include "launcher/metrics/worker_timers.hpp"

#include <algorithm>

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostTimers = 10'000;

}  // namespace

WorkerTimers::WorkerTimers(io::EventLoop& loop, ScratchFolder& folder, std::string path,
                           std::function<void(const TimerRequest&)> on_expiry)
    : pipe_(loop, folder, std::move(path), [this](std::string_view line) { on_line(line); }),
      timer_(loop),
      on_expiry_(std::move(on_expiry)) {}

void WorkerTimers::on_line(std::string_view line) {
  const auto request = parse_timer_request(line);
  if (!request) return;
  running_.erase({request->pid, request->scope});
  if (request->expires_at >= 0 && running_.size() < kMostTimers) {
    const auto left = request->expires_at - to_seconds(std::chrono::system_clock::now().time_since_epoch());
    running_[{request->pid, request->scope}] = {*request, Clock::now() + from_seconds(left)};
  }
  schedule();
}

void WorkerTimers::expire() {
  pipe_.read();  // A cancellation may be waiting.
  std::erase_if(running_, [&, now = Clock::now()](const auto& entry) {
    if (entry.second.deadline <= now) on_expiry_(entry.second.request);
    return entry.second.deadline <= now;
  });
  schedule();
}

void WorkerTimers::schedule() {
  TimePoint next = kNever;
  for (const auto& entry : running_) next = std::min(next, entry.second.deadline);
  timer_.at(next, [this] { expire(); });
}

}  // namespace ddp::launcher
