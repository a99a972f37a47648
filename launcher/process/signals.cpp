#include "launcher/process/signals.hpp"

#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

sigset_t as_mask(const std::set<int>& signals) {
  sigset_t mask;
  ::sigemptyset(&mask);
  for (const int signal : signals) ::sigaddset(&mask, signal);
  return mask;
}

UniqueFd open_signalfd(const std::set<int>& signals) {
  const auto mask = as_mask(signals);
  UniqueFd descriptor(::signalfd(-1, &mask, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!descriptor) throw_errno("cannot watch signals");
  return descriptor;
}

}  // namespace

void block_signals(const std::set<int>& signals) {
  const auto mask = as_mask(signals);
  ::pthread_sigmask(SIG_BLOCK, &mask, nullptr);
}

std::set<int> without_ignored(std::set<int> signals) {
  std::erase_if(signals, [](int signal) {
    struct sigaction action{};
    return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
  });
  return signals;
}

int pending_signal(const std::set<int>& signals) {
  sigset_t pending;
  ::sigpending(&pending);
  for (const int signal : signals) {
    if (::sigismember(&pending, signal) == 1) return signal;
  }
  return 0;
}

bool await_signal(int signal, TimePoint deadline) {
  const auto mask = as_mask({signal});
  const auto left = std::max<long>((deadline - Clock::now()) / std::chrono::nanoseconds(1), 0);
  const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
  return ::sigtimedwait(&mask, nullptr, &timeout) == signal;
}

void suspend_self() {
  const auto mask = as_mask({SIGTSTP});
  ::raise(SIGTSTP);
  ::pthread_sigmask(SIG_UNBLOCK, &mask, nullptr);
  ::pthread_sigmask(SIG_BLOCK, &mask, nullptr);
}

SignalWatcher::SignalWatcher(io::EventLoop& loop, const std::set<int>& signals, std::function<void(int)> on_signal)
    : descriptor_(loop, open_signalfd(signals)), on_signal_(std::move(on_signal)) {
  descriptor_.when_readable([this] { read(); });
}

void SignalWatcher::read() {
  signalfd_siginfo info{};
  while (::read(descriptor_.fd(), &info, sizeof info) == sizeof info) {
    sender_.reset();
    if (info.ssi_code <= SI_USER) sender_ = {static_cast<pid_t>(info.ssi_pid), info.ssi_uid};
    on_signal_(static_cast<int>(info.ssi_signo));
  }
  descriptor_.when_readable([this] { read(); });
}

}  // namespace ddp::launcher
