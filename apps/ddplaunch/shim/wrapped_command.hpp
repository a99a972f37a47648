#pragma once

#include <functional>

#include "base/environment.hpp"
#include "base/exit_status.hpp"

namespace ddp::cli {

/// Replaces this process, as a shell would run `words`. Throws LaunchError, with the shell's status.
[[noreturn]] void execute(const std::string& file, std::vector<std::string> words, const Environment& environment);

/// Runs a command as if this process were not there: it has our streams, terminal and process group, and gets each
/// signal once. Waits for as long as it runs. If this process is killed, so is the command, and another process calls
/// `clean_up`. forwarded_signals() stay blocked afterwards. Throws std::system_error.
ExitStatus run_wrapped(const std::string& file, const std::vector<std::string>& words, const Environment& environment,
                       const std::function<void()>& clean_up);

/// Dies of the same signal, since a shell stops a loop only if Ctrl-C killed its child. Otherwise returns the status.
int end_like(const ExitStatus& status);

}  // namespace ddp::cli
