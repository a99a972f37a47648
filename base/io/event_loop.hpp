#pragma once

// Boost.Asio behind three small classes, so that one file compiles it.
//
// Everything runs on the thread that calls EventLoop::run(). A Timer or Watched must not outlive its
// loop; once it is destroyed none of its callbacks runs, and it may be destroyed from inside one.

#include <functional>
#include <memory>
#include <utility>

#include "base/time.hpp"
#include "base/unique_fd.hpp"

namespace ddp::io {

using Callback = std::function<void()>;

/// Calls it if it is set, and clears it first, so that it may set another or destroy its owner.
inline void call_once(Callback& callback) {
  const Callback taken = std::exchange(callback, {});
  if (taken) taken();
}

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  /// Runs callbacks until stop(). Their exceptions pass through. May be called again afterwards.
  void run();

  /// May be called from any thread.
  void stop();

  /// A function that queues a callback on this loop. It may be called from any thread, and does
  /// nothing once the loop is gone.
  std::function<void(Callback)> poster();

 private:
  friend class Timer;
  friend class Watched;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  /// Replaces any earlier call. kNever cancels.
  void at(TimePoint when, Callback callback);
  void after(Duration delay, Callback callback) { at(Clock::now() + delay, std::move(callback)); }
  void cancel() { at(kNever, {}); }

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// Owns a descriptor, makes it non-blocking, and tells when it is ready.
class Watched {
 public:
  Watched(EventLoop& loop, UniqueFd fd);
  ~Watched();

  int fd() const;

  /// Each calls back once, also on an error or hang-up. A second call before that replaces the first.
  void when_readable(Callback callback);
  void when_writable(Callback callback);

  /// Stops watching and gives the descriptor back.
  UniqueFd release();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace ddp::io
