#pragma once

/* The library for C99, for C++ before C++20, and for nvcc. Each function does what its namesake in ddp.hpp or
 * data_parallel.hpp does. The manual is docs/reference/c-api.md.
 *
 *   ddp_group* world;
 *   DDP_CHECK(ddp_init(NULL, &world));
 *   DDP_CHECK(ddp_all_reduce(world, data, data, count, DDP_FLOAT32, DDP_SUM, NULL, DDP_WAIT));
 *
 * Call a function that ends in _at through the macro below it, which adds the caller's file and line. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* After the first four, the group stays usable. After the next four, it is broken. */
typedef enum {
  DDP_OK,
  DDP_ERROR_USAGE,
  DDP_ERROR_UNAVAILABLE,
  DDP_ERROR_CHECKPOINT,
  DDP_ERROR_PEER_LOST,
  DDP_ERROR_TIMEOUT,
  DDP_ERROR_MISMATCH,
  DDP_ERROR_COMMUNICATION,
  /* Memory ran out, or a call of CUDA failed in a helper. */
  DDP_ERROR_OTHER
} ddp_status;

typedef enum {
  DDP_INT8,
  DDP_UINT8,
  DDP_INT32,
  DDP_UINT32,
  DDP_INT64,
  DDP_UINT64,
  DDP_FLOAT16,
  DDP_BFLOAT16,
  DDP_FLOAT32,
  DDP_FLOAT64,
  DDP_FLOAT8_E4M3,
  DDP_FLOAT8_E5M2,
} ddp_type;

typedef enum { DDP_SUM, DDP_PRODUCT, DDP_MIN, DDP_MAX, DDP_AVERAGE } ddp_op;

/* The same type as cudaStream_t. Calls on host memory ignore it. */
typedef struct CUstream_st* ddp_stream;

typedef struct ddp_group ddp_group;
typedef struct ddp_work ddp_work;
typedef struct ddp_buckets ddp_buckets;
typedef struct ddp_checkpoint ddp_checkpoint;

/* `file` must be a literal. */
#define DDP_PLACE const char *file, int line
#define DDP_HERE __FILE__, __LINE__

/* The message of this thread's last error. It is valid until its next one. */
const char* ddp_last_error(void);

/* Unless the call succeeds, prints its message and exits with status 1. */
#define DDP_CHECK(call) ddp_check(call)
void ddp_check(ddp_status status);

/* ---- Groups ---- */

/* A field that is 0 takes its environment variable, and then its default. */
typedef struct {
  double timeout_seconds;
  int check_calls;
  /* Groups make no NCCL communicator, for a program that makes its own. */
  int no_nccl;
  /* With a host, the ranks meet at its port, which rank 0 serves, whatever the environment says. */
  const char* host;
  uint16_t port;
  int rank;
  int size;
} ddp_options;

/* `options` may be NULL. */
ddp_status ddp_init_at(DDP_PLACE, const ddp_options* options, ddp_group** world);
#define ddp_init(...) ddp_init_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_split_at(DDP_PLACE, ddp_group* group, int color, int key, ddp_group** part);
#define ddp_split(...) ddp_split_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_split_by_node_at(DDP_PLACE, ddp_group* group, ddp_group** part);
#define ddp_split_by_node(...) ddp_split_by_node_at(DDP_HERE, __VA_ARGS__)

/* The world itself lasts until the process exits. All the functions that free take NULL too. */
void ddp_group_free(ddp_group* group);

int ddp_rank(const ddp_group* group);
int ddp_size(const ddp_group* group);
int ddp_local_rank(const ddp_group* group);
int ddp_local_size(const ddp_group* group);

/* The CUDA ordinal that ddp_init() selected, or -1. */
int ddp_device(const ddp_group* group);

/* NULL if the group can work on device memory, and otherwise the cause and the remedy. */
const char* ddp_why_no_nccl(const ddp_group* group);

ddp_status ddp_set_timeout(ddp_group* group, double seconds);

/* ---- Operations ----
 *
 * The last argument says how the call ends:
 *   DDP_WAIT     It returns when the result is in place.
 *   DDP_NO_WAIT  It returns once it has started, as NCCL's calls do. An error surfaces in the group's next call.
 *   &work        The same, with a handle for ddp_wait(). */

extern ddp_work* ddp_no_work;
#define DDP_WAIT ((ddp_work**)0)
#define DDP_NO_WAIT (&ddp_no_work)

/* Frees `work`, also after an error. */
ddp_status ddp_wait(ddp_work* work);
/* Whether ddp_wait() would return at once. */
int ddp_done(const ddp_work* work);
/* Lets the operation run on. */
void ddp_work_free(ddp_work* work);

/* `output` may be `input`. */
ddp_status ddp_all_reduce_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                             ddp_op op, ddp_stream stream, ddp_work** work);
#define ddp_all_reduce(...) ddp_all_reduce_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_reduce_at(DDP_PLACE, ddp_group* group, void* data, size_t count, ddp_type type, ddp_op op, int root,
                         ddp_stream stream, ddp_work** work);
#define ddp_reduce(...) ddp_reduce_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_broadcast_at(DDP_PLACE, ddp_group* group, void* data, size_t count, ddp_type type, int root,
                            ddp_stream stream, ddp_work** work);
#define ddp_broadcast(...) ddp_broadcast_at(DDP_HERE, __VA_ARGS__)

/* In the next five, `count` is that of one rank's piece. */
ddp_status ddp_all_gather_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                             ddp_stream stream, ddp_work** work);
#define ddp_all_gather(...) ddp_all_gather_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_gather_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                         int root, ddp_stream stream, ddp_work** work);
#define ddp_gather(...) ddp_gather_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_scatter_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                          int root, ddp_stream stream, ddp_work** work);
#define ddp_scatter(...) ddp_scatter_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_reduce_scatter_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count,
                                 ddp_type type, ddp_op op, ddp_stream stream, ddp_work** work);
#define ddp_reduce_scatter(...) ddp_reduce_scatter_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_all_to_all_at(DDP_PLACE, ddp_group* group, const void* input, void* output, size_t count, ddp_type type,
                             ddp_stream stream, ddp_work** work);
#define ddp_all_to_all(...) ddp_all_to_all_at(DDP_HERE, __VA_ARGS__)

/* In the next three, each array of counts has one for each rank, and the pieces lie one after the other. */
ddp_status ddp_all_gather_varying_at(DDP_PLACE, ddp_group* group, const void* input, void* output, const size_t* counts,
                                     ddp_type type, ddp_stream stream, ddp_work** work);
#define ddp_all_gather_varying(...) ddp_all_gather_varying_at(DDP_HERE, __VA_ARGS__)

/* Only the root needs `output` and `counts`. */
ddp_status ddp_gather_varying_at(DDP_PLACE, ddp_group* group, const void* input, size_t count, void* output,
                                 const size_t* counts, ddp_type type, int root, ddp_stream stream, ddp_work** work);
#define ddp_gather_varying(...) ddp_gather_varying_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_all_to_all_varying_at(DDP_PLACE, ddp_group* group, const void* input, const size_t* input_counts,
                                     void* output, const size_t* output_counts, ddp_type type, ddp_stream stream,
                                     ddp_work** work);
#define ddp_all_to_all_varying(...) ddp_all_to_all_varying_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_send_at(DDP_PLACE, ddp_group* group, const void* data, size_t count, ddp_type type, int to,
                       ddp_stream stream, ddp_work** work);
#define ddp_send(...) ddp_send_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_recv_at(DDP_PLACE, ddp_group* group, void* data, size_t count, ddp_type type, int from,
                       ddp_stream stream, ddp_work** work);
#define ddp_recv(...) ddp_recv_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_send_recv_at(DDP_PLACE, ddp_group* group, const void* input, size_t input_count, int to, void* output,
                            size_t output_count, int from, ddp_type type, ddp_stream stream, ddp_work** work);
#define ddp_send_recv(...) ddp_send_recv_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_barrier_at(DDP_PLACE, ddp_group* group, ddp_work** work);
#define ddp_barrier(...) ddp_barrier_at(DDP_HERE, __VA_ARGS__)

/* Gives what is on `stream` now the deadline and the errors of an operation. It is for CUDA graphs. */
ddp_status ddp_watch_at(DDP_PLACE, ddp_group* group, ddp_stream stream, ddp_work** work);
#define ddp_watch(...) ddp_watch_at(DDP_HERE, __VA_ARGS__)

/* The calls between these, which must not have DDP_WAIT, all start at the end. */
ddp_status ddp_batch_begin(ddp_group* group);
ddp_status ddp_batch_end(ddp_group* group, ddp_work** work);

/* ---- Data-parallel training ---- */

/* Tells ddplaunch of a step and its metrics. Returns whether the report was taken. */
int ddp_report(int64_t step, size_t metrics, const char* const* names, const double* values);

/* This rank's share of `count` elements. */
void ddp_shard(const ddp_group* group, size_t count, size_t* shard_offset, size_t* shard_count);

typedef struct {
  void* data;
  size_t count;
  ddp_type type;
} ddp_buffer;

/* With DDP_SHARDED, each rank gets only its ddp_shard() of each average. With DDP_PER_RANK, a checkpoint keeps each
 * rank's own array. */
typedef enum { DDP_ALIKE, DDP_PER_RANK, DDP_SHARDED = DDP_PER_RANK } ddp_spread;

/* `bucket_bytes` may be 0 for the default. */
ddp_status ddp_buckets_create(ddp_group* group, const ddp_buffer* gradients, size_t count, size_t bucket_bytes,
                              ddp_spread spread, ddp_buckets** buckets);
void ddp_buckets_free(ddp_buckets* buckets);

ddp_status ddp_buckets_ready_at(DDP_PLACE, ddp_buckets* buckets, size_t index, ddp_stream stream);
#define ddp_buckets_ready(...) ddp_buckets_ready_at(DDP_HERE, __VA_ARGS__)

ddp_status ddp_buckets_finish(ddp_buckets* buckets);
ddp_status ddp_buckets_finish_on(ddp_buckets* buckets, ddp_stream stream);

ddp_status ddp_checkpoint_create(ddp_checkpoint** checkpoint);
void ddp_checkpoint_free(ddp_checkpoint* checkpoint);
ddp_status ddp_checkpoint_attach(ddp_checkpoint* checkpoint, const char* name, void* data, size_t count, ddp_type type,
                                 ddp_spread spread, ddp_stream stream);

ddp_status ddp_checkpoint_save_at(DDP_PLACE, const ddp_checkpoint* checkpoint, ddp_group* group, const char* path);
#define ddp_checkpoint_save(...) ddp_checkpoint_save_at(DDP_HERE, __VA_ARGS__)

/* `found` is set to whether there is such a file. It may be NULL. */
ddp_status ddp_checkpoint_restore_at(DDP_PLACE, ddp_checkpoint* checkpoint, ddp_group* group, const char* path,
                                     int* found);
#define ddp_checkpoint_restore(...) ddp_checkpoint_restore_at(DDP_HERE, __VA_ARGS__)

#ifdef __cplusplus
}
#endif
