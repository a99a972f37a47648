#pragma once

#include <optional>

#include "base/io/event_loop.hpp"

namespace ddp::io {

/// The one way for a loop to do what may block, perhaps for ever: a call on a file system or into a driver, a name
/// look-up, a probe. The pieces of work given to one Background run in order, on another thread; those of different
/// ones do not wait for each other. So give each thing that can stall a Background of its own.
///
/// Work must own all that it touches, since it goes on after its deadline and after the Background is destroyed.
/// Callbacks run on the loop, never from inside run(), and not after the destruction, which they may cause.
///
/// All share a pool of threads. If that cannot grow, work waits for one of those that it has.
class Background {
 public:
  /// The first one in a process starts a thread, and may throw ThreadError.
  explicit Background(EventLoop& loop);
  Background(Background&&) = delete;
  ~Background();

  /// Calls `done` once, with an optional of what `work` returns. That is empty if the work throws or takes longer than
  /// `timeout`. While earlier work is overdue it is empty at once, and this work is not done, so nothing piles up.
  template <class Work, class Done>
  void run(Work work, Duration timeout, Done done) {
    using Result = std::optional<std::invoke_result_t<Work&>>;
    const auto result = std::make_shared<Result>();
    submit([work = std::move(work), result]() mutable { result->emplace(work()); }, timeout,
           [done = std::move(done), result](bool in_time) mutable { done(in_time ? std::move(*result) : Result()); });
  }

  /// Work that nobody waits for. It is done in its turn, however late that is.
  void post(Callback work);

  /// Whether a `done` is still to be called.
  bool awaited() const;

 private:
  struct Queue;
  struct Waits;

  void submit(Callback work, Duration timeout, std::function<void(bool in_time)> done);

  EventLoop& loop_;
  std::shared_ptr<Queue> queue_;
  std::shared_ptr<Waits> waits_;
};

/// For work that runs side by side: a callback whose copies call `done` when they have been called `count` times.
inline Callback after_calls(int count, Callback done) {
  return [left = std::make_shared<int>(count), done = std::move(done)] {
    --*left;
    if (*left == 0) done();
  };
}

/// A member for an object that hands callbacks to something that may outlive it.
class Lifetime {
 public:
  Lifetime() = default;
  Lifetime(Lifetime&&) = delete;

  /// The callback, except that it does nothing once this is destroyed. To be called on the owner's thread.
  template <class Function>
  auto guard(Function callback) const {
    return [alive = std::weak_ptr(token_), callback = std::move(callback)](auto&&... arguments) {
      if (!alive.expired()) callback(std::forward<decltype(arguments)>(arguments)...);
    };
  }

 private:
  std::shared_ptr<int> token_ = std::make_shared<int>();
};

}  // namespace ddp::io
