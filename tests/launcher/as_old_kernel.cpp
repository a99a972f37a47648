// as_old_kernel PROGRAM [ARGS]: runs a program on what looks like Linux 4.18, where every system call
// from pidfd_send_signal on, pidfd_open and close_range among them, fails with ENOSYS.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>

// An old system's headers lack these numbers, which are the same on every architecture.
constexpr int kPidfdSendSignal = 424;
constexpr int kPidfdOpen = 434;
constexpr int kCloseRange = 436;

int main(int, char** argv) {
  std::array<sock_filter, 4> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, kPidfdSendSignal, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{rules.size(), rules.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0 &&
      ::syscall(kPidfdOpen, ::getpid(), 0) < 0 && ::syscall(kCloseRange, 1000, 1000, 0) < 0) {
    ::execvp(argv[1], argv + 1);
  }
  std::perror("as_old_kernel");
  return 125;
}
