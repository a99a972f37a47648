#pragma once

/* ddp/nccl.hpp for C.
 *
 *   ddp_options options = {.no_nccl = 1};
 *   DDP_CHECK(ddp_init(&options, &world));
 *   DDP_CHECK(ddp_make_nccl_comm(world, &comm)); */

#include "ddp/ddp.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ncclComm;

/* A new ncclComm_t of the group's ranks, which is the caller's to destroy. Collective. */
ddp_status ddp_make_nccl_comm_at(DDP_PLACE, ddp_group* group, struct ncclComm** comm);
#define ddp_make_nccl_comm(...) ddp_make_nccl_comm_at(DDP_HERE, __VA_ARGS__)

#ifdef __cplusplus
}
#endif
