#include "base/thread.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <condition_variable>
#include <csignal>
#include <mutex>

#include "base/text.hpp"

namespace ddp {
namespace {

constexpr std::size_t kStackSize = std::size_t{2} << 20;

/// pthread_create gives EAGAIN for a lack of memory and of processes alike.
std::string explain_thread_error(int error_number) {
  const auto text = fmt::format("cannot start a thread: {}", error_text(error_number));
  void* room = ::mmap(nullptr, 2 * kStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED)
    return fmt::format("{}. There is no memory for its stack; raise `ulimit -v` or `ulimit -d`.", text);
  ::munmap(room, 2 * kStackSize);
  return fmt::format("{}. The limit on processes and threads is reached; raise `ulimit -u`, or the cgroup's pids.max.",
                     text);
}

/// Faults belong to the thread that has them, and SIGTTOU is how a terminal holds a background job's output back.
sigset_t signals_for_others() {
  sigset_t signals;
  ::sigfillset(&signals);
  for (const int own : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTTOU}) ::sigdelset(&signals, own);
  return signals;
}

}  // namespace

struct Thread::State {
  static void* main(void* argument) {
    const std::unique_ptr<std::shared_ptr<State>> owner(static_cast<std::shared_ptr<State>*>(argument));
    State& state = **owner;
    state.work();
    state.work = {};
    const std::lock_guard lock(state.mutex);
    state.ended = true;
    state.changed.notify_all();
    return nullptr;
  }

  std::function<void()> work;
  pthread_t handle{};
  std::mutex mutex;
  std::condition_variable changed;
  bool ended = false;
};

Thread::Thread(std::function<void()> work) : state_(std::make_shared<State>()) {
  state_->work = std::move(work);
  auto argument = std::make_unique<std::shared_ptr<State>>(state_);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackSize);
  const sigset_t blocked = signals_for_others();
  sigset_t before;
  ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const int error = ::pthread_create(&state_->handle, &attributes, State::main, argument.get());
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  ::pthread_attr_destroy(&attributes);
  if (error != 0) throw ThreadError(explain_thread_error(error));
  std::ignore = argument.release();  // The thread has it.
}

Thread::~Thread() {
  if (!joined_) ::pthread_detach(state_->handle);
}

bool Thread::join(TimePoint deadline) {
  if (joined_) return true;
  if (deadline != kNever) {
    std::unique_lock lock(state_->mutex);
    if (!state_->changed.wait_until(lock, deadline, [this] { return state_->ended; })) return false;
  }
  ::pthread_join(state_->handle, nullptr);
  joined_ = true;
  return true;
}

}  // namespace ddp
