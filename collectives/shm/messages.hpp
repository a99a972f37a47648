#pragma once

// Messages between the ranks of a block, through a ring buffer for each pair. HostBackend has the contracts.

#include "collectives/shm/endpoint.hpp"

namespace ddp::detail::shm {

void transfer(const Endpoint& self, const Request* send, const Request* recv);
bool try_transfer(const Endpoint& self, const Request& request);

}  // namespace ddp::detail::shm
