#pragma once

#include "launcher/spec/job_spec.hpp"

namespace ddp::cli {

/// Prints each worker's variables and command, quoted for a shell. What only the rendezvous can tell is assumed,
/// and comments say so. `workers_by_node` has every node's count, where all are known. Throws LaunchError.
int dry_run(launcher::JobSpec spec, const Environment& environment, const std::vector<int>& workers_by_node = {});

}  // namespace ddp::cli
