#include "apps/ddplaunch/shim/wrapped_command.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "apps/ddplaunch/shim/forwarder.hpp"
#include "base/unique_fd.hpp"
#include "launcher/process/spawn.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::cli {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// A child that runs a function, and is killed and reaped with this object unless it has ended.
class ForkedChild {
 public:
  explicit ForkedChild(const std::function<void()>& body) : pid_(::fork()) {
    if (pid_ < 0) throw_errno("cannot start a process");
    if (pid_ > 0) return;
    try {
      body();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "ddplaunch: error: %s\n", error.what());
      ::_exit(launcher::LaunchError::exit_status(error));
    }
    ::_exit(0);
  }
  ForkedChild(ForkedChild&&) = delete;
  ~ForkedChild() {
    if (status_) return;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  const std::optional<ExitStatus>& status() const { return status_; }
  void note_reaped(pid_t pid, int wait_status) {
    if (pid == pid_) status_ = launcher::decode_wait_status(wait_status);
  }

 private:
  pid_t pid_;
  std::optional<ExitStatus> status_;
};

}  // namespace

void execute(const std::string& file, std::vector<std::string> words, const Environment& environment) {
  auto entries = environment.entries();
  ::execvpe(file.c_str(), pointers_to(words).data(), pointers_to(entries).data());
  const int error = errno;
  throw launcher::LaunchError(error == ENOENT ? launcher::kExitNotFound : launcher::kExitCannotExecute,
                              "cannot run {}: {}", file, error_text(error));
}

ExitStatus run_wrapped(const std::string& file, const std::vector<std::string>& words, const Environment& environment,
                       const std::function<void()>& clean_up) {
  sigset_t awaited;
  sigset_t inherited;
  ::sigemptyset(&awaited);
  ::sigaddset(&awaited, SIGCHLD);
  for (const int signal : forwarded_signals()) ::sigaddset(&awaited, signal);
  ::signal(SIGCHLD, SIG_DFL);  // An inherited ignore would throw the exit status away.
  ::pthread_sigmask(SIG_BLOCK, &awaited, &inherited);

  ForkedChild command([&, parent = ::getpid()] {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) return;  // It died before the line above took effect.
    ::pthread_sigmask(SIG_SETMASK, &inherited, nullptr);
    execute(file, words, environment);
  });

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  const UniqueFd read_end(ends[0]);  // Kept open, so that a write never raises SIGPIPE.
  UniqueFd write_end(ends[1]);
  ForkedChild forwarder([&] {
    write_end.reset();
    forward_signals(read_end.get(), command.pid());
    clean_up();
  });

  while (!command.status()) {
    const auto signal = static_cast<char>(::sigwaitinfo(&awaited, nullptr));
    if (signal > 0 && signal != SIGCHLD && ::write(write_end.get(), &signal, 1) != 1) ::kill(command.pid(), signal);
    int status = 0;
    // As PID 1, orphans come to us too.
    for (pid_t pid = ::waitpid(-1, &status, WNOHANG); pid > 0; pid = ::waitpid(-1, &status, WNOHANG)) {
      command.note_reaped(pid, status);
      forwarder.note_reaped(pid, status);
    }
  }
  return *command.status();
}

int end_like(const ExitStatus& status) {
  if (status.signal == 0) return status.code;
  sigset_t mask;
  ::sigemptyset(&mask);
  ::sigaddset(&mask, status.signal);
  ::prctl(PR_SET_DUMPABLE, 0);  // Our core would replace the command's.
  ::signal(status.signal, SIG_DFL);
  ::pthread_sigmask(SIG_UNBLOCK, &mask, nullptr);
  ::raise(status.signal);
  return status.shell_status();  // PID 1 survives that.
}

}  // namespace ddp::cli
