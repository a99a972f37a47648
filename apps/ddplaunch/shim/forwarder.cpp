#include "apps/ddplaunch/shim/forwarder.hpp"

#include <sys/prctl.h>

#include <csignal>

#include "base/files.hpp"
#include "launcher/process/signals.hpp"

namespace ddp::cli {
namespace {

constexpr Duration kBroadcastTime = 100ms;  // SLURM signals a task's processes one after the other.

}  // namespace

std::set<int> forwarded_signals() { return {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGXCPU}; }

void forward_signals(int pipe, pid_t target) {
  launcher::block_signals(forwarded_signals());
  ::prctl(PR_SET_NAME, "ddp-forwarder");  // So that `pkill ddplaunch` does not look like a signal to all.
  read_pieces(pipe, [target](std::string_view signals) {
    for (const char signal : signals) {
      const bool came_to_all = launcher::await_signal(signal, Clock::now() + kBroadcastTime);
      if (!came_to_all || ::getpgid(target) != ::getpgrp()) ::kill(target, signal);
    }
  });
}

}  // namespace ddp::cli
