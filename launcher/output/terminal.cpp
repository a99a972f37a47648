#include "launcher/output/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/text.hpp"

namespace ddp::launcher {
namespace {

/// From the background, the modes are the shell's business.
bool in_foreground() { return ::tcgetpgrp(STDIN_FILENO) == ::getpgrp(); }

}  // namespace

StreamEnds open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno();
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

StreamEnds open_pseudo_terminal() {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  StreamEnds ends{.ours = UniqueFd(::posix_openpt(kFlags))};
  std::array<char, 64> path{};
  if (ends.ours && ::unlockpt(ends.ours.get()) == 0 && ::ptsname_r(ends.ours.get(), path.data(), path.size()) == 0) {
    ends.workers.reset(::open(path.data(), kFlags));
  }
  termios modes{};
  if (!ends.workers || ::tcgetattr(ends.workers.get(), &modes) != 0) return open_pipe();
  modes.c_oflag &= ~static_cast<tcflag_t>(OPOST);
  ::tcsetattr(ends.workers.get(), TCSANOW, &modes);
  return ends;
}

int columns_beside(std::string_view prefix, int columns) {
  const auto taken = static_cast<int>(std::ranges::count_if(prefix, starts_character));
  return taken < columns ? columns - taken : columns;
}

void copy_window_size(int from, int to, std::string_view prefix) {
  winsize size{};
  if (::ioctl(from, TIOCGWINSZ, &size) != 0) return;
  size.ws_col = static_cast<unsigned short>(columns_beside(prefix, size.ws_col));
  ::ioctl(to, TIOCSWINSZ, &size);
}

TerminalModes::TerminalModes() {
  // When stdout is a pipe, a pager may share the terminal and have modes of its own.
  termios modes{};
  if (::isatty(STDOUT_FILENO) == 1 && in_foreground() && ::tcgetattr(STDIN_FILENO, &modes) == 0) saved_ = modes;
}

TerminalModes::~TerminalModes() {
  if (saved_ && in_foreground()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
}

}  // namespace ddp::launcher
