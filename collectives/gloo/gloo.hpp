#pragma once

// The back end for host memory across nodes.

#include "collectives/core/backend.hpp"

namespace ddp::detail {

class Bootstrap;

bool has_gloo();

/// Connects every rank to every other. Collective. Only for builds that have Gloo.
std::unique_ptr<HostBackend> make_gloo_backend(GroupContext& context, Bootstrap& bootstrap);

}  // namespace ddp::detail
