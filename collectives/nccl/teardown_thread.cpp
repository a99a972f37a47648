#include "collectives/nccl/teardown_thread.hpp"

#include "base/text.hpp"
#include "collectives/core/context.hpp"
#include "collectives/core/threads.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {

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

}  // namespace ddp::detail
