#pragma once

#include <span>

#include "base/environment.hpp"

namespace ddp::cli {

/// What --hosts has ssh start on each host: it turns the terminal's request into this node's job, and runs that.
int run_as_relay(const Environment& login, std::string_view version, std::span<char*> argv);

}  // namespace ddp::cli
