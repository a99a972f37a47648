#pragma once

// The back end for host memory across nodes: shared memory within each, and TCP between them.

#include "collectives/core/backend.hpp"

namespace ddp::detail {

class Bootstrap;

/// Collective.
std::unique_ptr<HostBackend> make_multi_node_backend(GroupContext& context, Bootstrap& bootstrap);

}  // namespace ddp::detail
