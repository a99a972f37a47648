#pragma once

// The back end for device memory.

#include "collectives/core/backend.hpp"

struct ncclComm;

namespace ddp::detail {

class Bootstrap;

/// Makes the group's communicator on the selected GPU. Collective. Only for builds that have NCCL.
/// NCCL may never notice a dead peer, so `host`, if not null, is asked about them. It must outlive the result.
std::unique_ptr<DeviceBackend> make_nccl_backend(GroupContext& context, Bootstrap& bootstrap, HostBackend* host);

/// Makes a communicator that the caller owns. Collective. Throws Failure.
ncclComm* connect_nccl(GroupContext& context, Bootstrap& bootstrap);

}  // namespace ddp::detail
