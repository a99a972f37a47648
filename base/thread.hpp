#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>

#include "base/time.hpp"

namespace ddp {

/// Its text names the cause and the remedy.
struct ThreadError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The one way to start a thread. It has a modest stack whatever `ulimit -s` says, and takes none of the process's
/// signals. Unless it has been joined, it outlives this object, so its work must own all that it touches.
class Thread {
 public:
  /// Throws ThreadError.
  explicit Thread(std::function<void()> work);
  Thread(Thread&&) = delete;
  ~Thread();

  /// Whether it has ended by the deadline. Not for the thread of a running event loop.
  bool join(TimePoint deadline = kNever);

 private:
  struct State;
  std::shared_ptr<State> state_;
  bool joined_ = false;
};

/// What `work` returns on a thread of its own, or nothing after `timeout`. Throws ThreadError.
template <class Work>
auto run_within(Duration timeout, Work work) {
  const auto result = std::make_shared<std::optional<std::invoke_result_t<Work>>>();
  Thread thread([result, work = std::move(work)] { *result = work(); });
  return thread.join(Clock::now() + timeout) ? *result : std::nullopt;
}

/// Starts a thread that nobody waits for. Throws ThreadError.
inline void start_detached(std::function<void()> work) { const Thread thread(std::move(work)); }

}  // namespace ddp
