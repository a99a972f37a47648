#pragma once

#include <functional>

#include "launcher/ssh/frames.hpp"

namespace ddp::launcher::ssh {

/// Runs a host's launcher and returns its exit status. Its final message belongs in `final_message_fd`. It may throw.
using Launch = std::function<int(const Request& request, int final_message_fd)>;

/// The ddplaunch that ssh starts on a host. It speaks with the head on stdin and stdout, and calls `launch` in a child
/// process, whose streams and signals it carries. When the head hangs up it stops that child, and when
/// the relay itself is killed, so is the child. No thread may have been started.
int run_relay(const Environment& login, std::string_view version, const Launch& launch);

}  // namespace ddp::launcher::ssh
