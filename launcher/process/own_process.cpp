#include "launcher/process/own_process.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "base/files.hpp"
#include "launcher/process/signals.hpp"

namespace ddp::launcher {
namespace {

std::string& own_name() {
  static std::string name;
  return name;
}

struct Inheritance {
  pid_t parent;
  std::vector<int> descriptors;
};

/// Other threads may have held locks when this process was cloned, so it makes only system calls.
int close_after_parent(void* argument) {
  const auto& [parent, descriptors] = *static_cast<const Inheritance*>(argument);
  // PR_SET_PDEATHSIG would tell of the first thread's end, and this needs the last's.
  while (::getppid() == parent) std::this_thread::sleep_for(10ms);
  for (const int fd : descriptors) {
    const bool is_log = (::fcntl(fd, F_GETFL) & O_APPEND) != 0 && ::lseek(fd, 0, SEEK_CUR) >= 0;
    if (!is_log) ::close(fd);
  }
  return 0;
}

}  // namespace

void prepare_process() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  block_signals({SIGPIPE, SIGXFSZ});  // Ignoring them would pass on to the workers.
  ::mallopt(M_ARENA_MAX, 1);          // Each thread's own heap would take 64 MiB of what `ulimit -v` allows.
  own_name() = read_link("/proc/self");
}

const std::string& own_name_in_proc() { return own_name(); }

void raise_descriptor_limit() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

void leave_closing_to_a_child() {
  Inheritance inheritance{::getpid(), numbered_entries("/proc/self/fd")};
  std::vector<char> stack(std::size_t{256} * 1024);
  // The table of descriptors is shared, not copied, so only the last process to end closes them.
  ::clone(close_after_parent, stack.data() + stack.size(), CLONE_FILES | SIGCHLD, &inheritance);
}

}  // namespace ddp::launcher
