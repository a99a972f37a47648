#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "collectives/core/backend.hpp"

namespace ddp::detail {

/// Runs jobs in order, on a thread that starts with the first. Whoever waits for a job that has not begun runs it,
/// which is far quicker than a trip to the thread and back. For one submitting thread at a time. The jobs bring their
/// own deadlines.
class WorkQueue {
 public:
  enum class Start {
    now,
    /// Within a millisecond, for a job that is likely to be waited for sooner, and that nobody else waits for.
    soon,
  };

  /// `execute` does a request, or throws.
  explicit WorkQueue(std::function<void(const Request&)> execute) : execute_(std::move(execute)) {}

  /// Finishes the queue.
  ~WorkQueue();

  /// The result must not be used after the queue is gone.
  std::shared_ptr<Completion> submit(const Request& request, Start start);

  bool busy() const;

  /// After this the caller can run a job itself, in order.
  void drain();

 private:
  struct Job;

  void serve();
  void run_first(std::unique_lock<std::mutex>& lock);
  void finish(const Job& job);

  std::function<void(const Request&)> execute_;
  std::shared_ptr<Job> last_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable job_ended_;
  std::deque<std::shared_ptr<Job>> queue_;
  bool is_running_ = false;
  /// While jobs keep coming, the thread looks for them by itself.
  bool had_submission_ = false;
  bool is_parked_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ddp::detail
