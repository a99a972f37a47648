#include "collectives/nccl/teardown_thread.hpp"

#include <unistd.h>

#include <cstdlib>

#include "base/text.hpp"
#include "collectives/core/context.hpp"
#include "collectives/core/threads.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {

namespace {

constexpr Duration kMoment = 1s;

struct Unfinished {
  std::mutex mutex;
  std::vector<std::future<void>> teardowns;
  pid_t owner = ::getpid();
};

/// Never destroyed, as a group may be dropped during the exit.
Unfinished& unfinished() {
  static auto* const all = new Unfinished;
  return *all;
}

void await_unfinished() {
  if (unfinished().owner != ::getpid()) return;
  const std::lock_guard lock(unfinished().mutex);
  const auto deadline = Clock::now() + kMoment;
  for (const auto& teardown : std::exchange(unfinished().teardowns, {})) teardown.wait_until(deadline);
}

}  // namespace

TeardownThread::TeardownThread() {
  std::packaged_task<void()> task([steps = steps_.get_future()]() mutable {
    cuda::enter_device();
    steps.get()();
  });
  finished_ = task.get_future();
  thread_ = start_thread("ddp-nccl-end", std::move(task));
}

TeardownThread::~TeardownThread() {
  if (!thread_.joinable()) return;
  steps_.set_value([] {});
  thread_.join();
}

void TeardownThread::run(std::function<void()> steps, Duration limit) {
  steps_.set_value(std::move(steps));
  if (finished_.wait_for(limit) == std::future_status::ready) return thread_.join();
  warn(fmt::format("NCCL has not released a communicator after {}; going on without it", format_duration(limit)));
  thread_.detach();
}

void TeardownThread::start(std::function<void()> steps) {
  steps_.set_value(std::move(steps));
  if (finished_.wait_for(kMoment) == std::future_status::ready) return thread_.join();
  thread_.detach();
  const std::lock_guard lock(unfinished().mutex);
  unfinished().teardowns.push_back(std::move(finished_));
  std::atexit(await_unfinished);
}

}  // namespace ddp::detail
