#include "base/io/background.hpp"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "base/thread.hpp"

namespace ddp::io {
namespace {

constexpr std::size_t kMostIdleThreads = 3;

/// Idle threads stay, so that a job goes on being served when the system has no more to give.
class ThreadPool {
 public:
  /// Never destroyed, since its threads may outlive main().
  static ThreadPool& instance() {
    static ThreadPool& pool = *std::make_unique<ThreadPool>().release();
    return pool;
  }

  ThreadPool() {
    const std::lock_guard lock(mutex_);
    grow();
  }

  void add(Callback task) {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    try {
      if (tasks_.size() > idle_) grow();
    } catch (const ThreadError&) {
      return;  // The next thread to finish takes it.
    }
    lock.unlock();
    wake_.notify_one();
  }

 private:
  void grow() {
    start_detached([this] { serve(); });
    ++idle_;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (!tasks_.empty() || idle_ <= kMostIdleThreads) {
      wake_.wait(lock, [this] { return !tasks_.empty(); });
      Callback task = std::move(tasks_.front());
      tasks_.pop_front();
      --idle_;
      lock.unlock();
      task();
      task = {};
      lock.lock();
      ++idle_;
    }
    --idle_;
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Callback> tasks_;
  std::size_t idle_ = 0;
};

/// To whoever waits, work that has failed is the same as work that gave no answer.
void run_to_any_end(const Callback& work) try { work(); } catch (const std::exception&) {
  return;
}

}  // namespace

struct Background::Queue : std::enable_shared_from_this<Queue> {
  struct Piece {
    Callback work;
    TimePoint deadline = kNever;
    Callback afterwards;
  };

  void add(Piece piece) {
    std::unique_lock lock(mutex);
    pieces.push_back(std::move(piece));
    if (pieces.size() > 1) return;
    lock.unlock();
    ThreadPool::instance().add([self = shared_from_this()] { self->drain(); });
  }

  void drain() {
    std::unique_lock lock(mutex);
    while (!pieces.empty()) {
      Callback work = std::move(pieces.front().work);
      lock.unlock();
      run_to_any_end(work);
      work = {};
      lock.lock();
      if (pieces.front().afterwards) pieces.front().afterwards();
      pieces.pop_front();
    }
  }

  bool is_overdue() {
    const std::lock_guard lock(mutex);
    return std::ranges::any_of(pieces, [now = Clock::now()](const Piece& piece) { return piece.deadline <= now; });
  }

  std::mutex mutex;
  std::deque<Piece> pieces;  // The first stays until it is done.
};

struct Background::Waits {
  struct Wait {
    explicit Wait(EventLoop& loop) : deadline(loop) {}
    Timer deadline;
    std::function<void(bool)> done;
  };

  void end(std::uint64_t id, bool in_time) {
    if (const auto wait = open.extract(id)) wait.mapped().done(in_time);
  }

  std::map<std::uint64_t, Wait> open;
  std::uint64_t count = 0;
};

Background::Background(EventLoop& loop)
    : loop_(loop), queue_(std::make_shared<Queue>()), waits_(std::make_shared<Waits>()) {
  ThreadPool::instance();
}

Background::~Background() = default;

void Background::post(Callback work) { queue_->add({.work = std::move(work)}); }

bool Background::awaited() const { return !waits_->open.empty(); }

void Background::submit(Callback work, Duration timeout, std::function<void(bool)> done) {
  const auto id = ++waits_->count;
  const auto end = [weak = std::weak_ptr(waits_), id](bool in_time) {
    if (const auto waits = weak.lock()) waits->end(id, in_time);
  };
  const bool stuck = queue_->is_overdue();
  const auto deadline = Clock::now() + (stuck ? Duration::zero() : timeout);
  auto& wait = waits_->open.try_emplace(id, loop_).first->second;
  wait.done = std::move(done);
  wait.deadline.at(deadline, [end] { end(false); });
  if (!stuck) queue_->add({std::move(work), deadline, [post = loop_.poster(), end] { post([end] { end(true); }); }});
}

}  // namespace ddp::io
