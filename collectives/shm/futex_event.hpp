#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "collectives/core/context.hpp"

namespace ddp::detail::shm {

/// Two cache lines, because processors fetch them in pairs.
inline constexpr std::size_t kApart = 128;

/// Lets processes sleep until something in shared memory changes, at no cost to the writer while nobody sleeps.
/// The change and its test must both be sequentially consistent, or a wake-up can be lost.
class alignas(kApart) FutexEvent {
 public:
  bool has_sleepers() const { return sleepers_.load() != 0; }

  /// Call after the change.
  void ring() {
    if (!has_sleepers()) return;
    rings_.fetch_add(1);
    ::syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  /// Sleeps until a ring or for one tick, unless ready() already holds. Returns ready().
  bool sleep(const auto& ready) {
    sleepers_.fetch_add(1);
    if (const auto seen = rings_.load(); !ready()) {
      const timespec tick{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds(kTick).count()};
      ::syscall(SYS_futex, &rings_, FUTEX_WAIT, seen, &tick, nullptr, 0);
    }
    sleepers_.fetch_sub(1);
    return ready();
  }

 private:
  std::atomic<std::uint32_t> rings_;
  std::atomic<std::uint32_t> sleepers_;
};

/// Waits briefly without sleeping, and returns ready(). It spins for about the time of a context switch, in case
/// the peer runs on another core. Then it yields, in case the peer is waiting for this one.
bool spin_until(const auto& ready) {
  constexpr int kSpins = 64;
  constexpr Duration kYieldFor = std::chrono::microseconds(100);
  for (int spin = 0; spin < kSpins; ++spin) {
    if (ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  for (const auto end = Clock::now() + kYieldFor; Clock::now() < end; ::sched_yield()) {
    if (ready()) return true;
  }
  return ready();
}

}  // namespace ddp::detail::shm
