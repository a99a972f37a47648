#include "launcher/monitor/worker_timers.hpp"

#include <csignal>

#include <algorithm>

namespace ddp::launcher {

constexpr std::size_t kMostTimers = 10'000;
constexpr Duration kScanTimeout = 10s;

WorkerTimers::WorkerTimers(AttemptState& attempt, std::string path)
    : attempt_(attempt),
      pipe_(context_.loop, context_.scratch, std::move(path), [this](std::string_view line) { on_line(line); }) {}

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
    if (entry.second.deadline <= now) on_expiry(entry.second.request);
    return entry.second.deadline <= now;
  });
  schedule();
}

void WorkerTimers::schedule() {
  TimePoint next = kNever;
  for (const auto& entry : running_) next = std::min(next, entry.second.deadline);
  timer_.at(next, [this] { expire(); });
}

void WorkerTimers::on_expiry(const TimerRequest& request) {
  if (attempt_.stopping || attempt_.paused) return;
  scan_.run([keeper = context_.keeper.pid()] { return ProcessTree::below(keeper); }, kScanTimeout,
            [this, request](const std::optional<ProcessTree>& tree) {
              if (tree && !attempt_.stopping) enforce(request, *tree);
            });
}

void WorkerTimers::enforce(const TimerRequest& request, const ProcessTree& tree) {
  for (const RankTracker& worker : attempt_.sampler.ranks()) {
    // Any other pid is a stranger's, or belongs to a process that has ended in time.
    if (std::ranges::count(tree.family_of(worker.root_pid()), request.pid, &ProcessInfo::pid) == 0) continue;
    const auto text = fmt::format("overran its timer '{}'", request.scope);
    const auto rank = identify(worker.view(Depth::gauges, Clock::now()));
    if (request.signal <= 0) return context_.reporter.warn("{} {}, which names no signal", rank, text);
    attempt_.abort(worker, {.status = {.code = kExitHung}, .charge = text});
    ::kill(request.pid, request.signal);
  }
}

}  // namespace ddp::launcher
