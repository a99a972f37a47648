#pragma once

// For a program that keeps its own NCCL calls, streams and CUDA graphs, and only wants its ranks brought together.
//
//   auto world = ddp::init({.device_backend = ddp::Backend::none});
//   ncclComm_t comm = ddp::make_nccl_comm(world);

#include "ddp/ddp.hpp"

struct ncclComm;

namespace ddp {

/// A new ncclComm_t of the group's ranks, on this worker's GPU, as ncclCommInitRank() makes it. It is the caller's to
/// destroy, and the library does not watch its operations. Collective. Throws UnavailableError if NCCL cannot work.
ncclComm* make_nccl_comm(Group& group, Group::Where where = Group::Where::current());

}  // namespace ddp
