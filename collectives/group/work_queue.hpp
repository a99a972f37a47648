#pragma once

#include <condition_variable>
#include <deque>
#include <future>

#include "collectives/core/backend.hpp"
#include "collectives/core/threads.hpp"

namespace ddp::detail {

/// Runs jobs in order, on a thread that starts with the first. For one submitting thread at a time.
/// The jobs bring their own deadlines.
class WorkQueue {
 public:
  /// Finishes the queue.
  ~WorkQueue() {
    if (!thread_.joinable()) return;
    push({});
    thread_.join();
  }

  std::shared_ptr<Completion> submit(std::function<void()> job) {
    if (!thread_.joinable()) thread_ = start_thread("ddp-lane", [this] { run(); });
    std::packaged_task<void()> task(std::move(job));
    last_ = task.get_future().share();
    push(std::move(task));
    return std::make_shared<Result>(last_);
  }

  bool busy() const { return last_.valid() && !is_ready(last_); }

  /// After this the caller can run a job itself, in order, and save the trip to the thread.
  void drain() {
    if (last_.valid()) std::exchange(last_, {}).wait();
  }

 private:
  static bool is_ready(const std::shared_future<void>& future) {
    return future.wait_for(Duration::zero()) == std::future_status::ready;
  }

  struct Result final : Completion {
    explicit Result(std::shared_future<void> of_job) : future(std::move(of_job)) {}
    bool done() override { return is_ready(future); }
    void wait() override { future.get(); }
    std::shared_future<void> future;
  };

  /// An empty task ends the thread.
  void push(std::packaged_task<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back(std::move(task));
    }
    queued_.notify_one();
  }

  void run() {
    while (true) {
      std::unique_lock lock(mutex_);
      queued_.wait(lock, [&] { return !queue_.empty(); });
      auto task = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!task.valid()) return;
      task();
    }
  }

  std::shared_future<void> last_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<std::packaged_task<void()>> queue_;
  std::thread thread_;
};

}  // namespace ddp::detail
