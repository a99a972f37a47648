#pragma once

#include <functional>
#include <future>
#include <thread>

#include "base/time.hpp"

namespace ddp::detail {

/// Runs a communicator's last calls, which can block. It selects the GPU in advance, since
/// that is a CUDA call, and the program may be blocking those by the time of an abort.
class TeardownThread {
 public:
  TeardownThread();
  TeardownThread(TeardownThread&&) = delete;
  ~TeardownThread();

  /// Once only. If the steps have not ended within `limit`, it warns and leaves the thread behind.
  void run(std::function<void()> steps, Duration limit);

  /// The same for steps that cannot end before the program has destroyed its graphs. It waits only a moment, and the
  /// process's exit waits another, so that they do not meet CUDA while it unloads.
  void start(std::function<void()> steps);

 private:
  std::promise<std::function<void()>> steps_;
  std::future<void> finished_;
  std::thread thread_;
};

}  // namespace ddp::detail
