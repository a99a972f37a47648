#include "base/exit_status.hpp"

#include <array>

#include "base/text.hpp"

namespace ddp {
namespace {

constexpr std::array<std::string_view, 32> kSignalNames = {
    "",     "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1",
    "SEGV", "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN",
    "TTOU", "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"};

}  // namespace

std::string ExitStatus::describe() const {
  return signal != 0 ? "was killed by " + signal_name(signal) : fmt::format("exited with status {}", code);
}

std::string signal_name(int signal) {
  if (signal <= 0 || signal >= std::ssize(kSignalNames)) return fmt::format("signal {}", signal);
  return fmt::format("SIG{}", kSignalNames[static_cast<std::size_t>(signal)]);
}

}  // namespace ddp
