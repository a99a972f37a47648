#pragma once

// Requests as calls of NCCL. Both functions throw Failure.

#include <nccl.h>

#include "collectives/core/request.hpp"

namespace ddp::detail {

struct NcclTarget {
  ncclComm_t handle;
  int rank;
  int size;
};

/// As one NCCL group.
void enqueue(const NcclTarget& target, std::span<const Request> requests);

/// Every error is final, since a call that fails on one rank leaves the others waiting.
void check_nccl(ncclResult_t result, const char* what);

}  // namespace ddp::detail
