#pragma once

// --hosts and --hostfile: from the flags at the terminal to what each host is asked to run.

#include "apps/ddplaunch/flags/options.hpp"

namespace ddp::cli {

bool names_hosts(const Options& options);

/// `has_secret` tells whether DDP_SECRET was set. Throws LaunchError.
int run_on_hosts(const Options& options, const Environment& environment, bool has_secret, std::string_view version);

}  // namespace ddp::cli
