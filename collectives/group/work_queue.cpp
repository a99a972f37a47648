#include "collectives/group/work_queue.hpp"

#include "collectives/core/threads.hpp"

namespace ddp::detail {

struct WorkQueue::Job final : Completion {
  Job(WorkQueue& its_queue, Request its_request) : queue(its_queue), request(std::move(its_request)) {}

  bool done() override {
    if (!finished && !is_hurried.exchange(true)) queue.has_work_.notify_one();
    return finished;
  }

  void wait() override {
    queue.finish(*this);
    if (error) std::rethrow_exception(error);
  }

  WorkQueue& queue;
  Request request;
  std::exception_ptr error;
  std::atomic<bool> finished{false};
  std::atomic<bool> is_hurried{false};
};

WorkQueue::~WorkQueue() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

std::shared_ptr<Completion> WorkQueue::submit(const Request& request, Start start) {
  if (!thread_.joinable()) thread_ = start_thread("ddp-lane", [this] { serve(); });
  last_ = std::make_shared<Job>(*this, request);
  std::unique_lock lock(mutex_);
  queue_.push_back(last_);
  had_submission_ = true;
  const bool wakes = start == Start::now || is_parked_;
  lock.unlock();
  if (wakes) has_work_.notify_one();
  return last_;
}

bool WorkQueue::busy() const { return last_ && !last_->finished; }

void WorkQueue::drain() {
  if (last_) finish(*last_);
}

void WorkQueue::serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_ || !queue_.empty()) {
    if (!queue_.empty() && !is_running_) {
      run_first(lock);
    } else if (had_submission_) {
      had_submission_ = false;
      has_work_.wait_for(lock, 1ms);
    } else {
      is_parked_ = true;
      has_work_.wait(lock);
      is_parked_ = false;
    }
  }
}

void WorkQueue::run_first(std::unique_lock<std::mutex>& lock) {
  const auto job = std::move(queue_.front());
  queue_.pop_front();
  is_running_ = true;
  lock.unlock();
  try {
    execute_(job->request);
  } catch (...) {
    job->error = std::current_exception();
  }
  lock.lock();
  is_running_ = false;
  job->finished.store(true, std::memory_order_release);
  job_ended_.notify_all();
}

void WorkQueue::finish(const Job& job) {
  if (job.finished) return;
  std::unique_lock lock(mutex_);
  while (!job.finished) {
    if (is_running_) {
      job_ended_.wait(lock);
    } else {
      run_first(lock);
    }
  }
  if (!queue_.empty()) has_work_.notify_one();
}

}  // namespace ddp::detail
