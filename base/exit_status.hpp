#pragma once

#include <string>

namespace ddp {

/// How a process ended: by `signal` if that is not 0, else with `code`.
struct ExitStatus {
  int code = 0;
  int signal = 0;

  bool success() const { return code == 0 && signal == 0; }
  int shell_status() const { return signal != 0 ? 128 + signal : code; }
  /// "exited with status 1", or "was killed by SIGTERM".
  std::string describe() const;
};

/// "SIGTERM", or "signal 40" for one without a name.
std::string signal_name(int signal);

}  // namespace ddp
