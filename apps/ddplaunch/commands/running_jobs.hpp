#pragma once

#include "launcher/status/status_socket.hpp"

namespace ddp::cli {

using MaybeSecret = std::optional<transport::Secret>;

struct Launcher {
  std::string socket;
  launcher::JobView outline;
};

/// One launcher on this node for each of the user's jobs that `wanted` names, since any of a job's can speak for all of
/// it. Tells stderr of those that cannot be asked.
std::vector<Launcher> find_jobs(const std::string& wanted, const MaybeSecret& secret);

}  // namespace ddp::cli
