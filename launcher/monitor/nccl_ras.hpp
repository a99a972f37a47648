#pragma once

// NCCL 2.24 and later run a thread in each process that knows the state of every communicator in the job.

#include "base/environment.hpp"
#include "base/net/address.hpp"

namespace ddp::launcher {

/// Where workers with this environment would listen for it.
std::uint16_t nccl_ras_port(const Environment& environment);

/// Its text report, or as much as came within a few seconds.
std::string ask_nccl_ras(const net::Address& address);

/// The first lines of a report's errors and warnings, or one that says that there are none.
std::vector<std::string> summarise_nccl_ras(std::string_view report);

}  // namespace ddp::launcher
