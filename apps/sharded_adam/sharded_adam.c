/* sharded-adam CHECKPOINT [STEPS]: fits a linear model with Adam, whose state is divided among the ranks as in ZeRO.
 *
 * Every rank has all the weights, and its own data. The gradients are reduce-scattered, each rank updates its shard of
 * the weights, and the shards are gathered again. After a kill, it resumes from CHECKPOINT and ends with the same bits
 * as a run that was never stopped. */

#include <ddp/ddp.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEATURES = 240, BATCH = 64, SAVE_EVERY = 100, DEFAULT_STEPS = 2000 };

static float weights[FEATURES];
static float gradient[FEATURES];
/* Adam's moments. A rank uses only the first shard_count of each. */
static float mean[FEATURES];
static float variance[FEATURES];

/* From -1 to 1. */
static float draw(uint64_t* state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (float)(*state >> 40) / (1 << 23) - 1;
}

/* Fills `gradient` from a new batch, and returns the loss. */
static float forward_and_backward(uint64_t* data_state) {
  float loss = 0;
  for (int i = 0; i < FEATURES; ++i) gradient[i] = 0;
  for (int sample = 0; sample < BATCH; ++sample) {
    float input[FEATURES];
    float error = 0.1F * draw(data_state);
    for (int i = 0; i < FEATURES; ++i) {
      const float true_weight = (float)(i % 7 - 3) / 4;
      input[i] = draw(data_state);
      error += (weights[i] - true_weight) * input[i];
    }
    for (int i = 0; i < FEATURES; ++i) gradient[i] += 2 * error * input[i] / BATCH;
    loss += error * error / BATCH;
  }
  return loss;
}

static void update(size_t offset, size_t count, int64_t step) {
  for (size_t i = 0; i < count; ++i) {
    const float slope = gradient[offset + i];
    mean[i] = 0.9F * mean[i] + 0.1F * slope;
    variance[i] = 0.999F * variance[i] + 0.001F * slope * slope;
    const float unbiased_mean = mean[i] / (1 - powf(0.9F, (float)step));
    const float unbiased_variance = variance[i] / (1 - powf(0.999F, (float)step));
    weights[offset + i] -= 0.005F * unbiased_mean / (sqrtf(unbiased_variance) + 1e-8F);
  }
}

static uint32_t hash_of_weights(void) {
  uint32_t hash = 2166136261U;
  const unsigned char* bytes = (const unsigned char*)weights;
  for (size_t i = 0; i < FEATURES * sizeof(float); ++i) hash = (hash ^ bytes[i]) * 16777619U;
  return hash;
}

int main(int argc, char** argv) {
  char* rest = "";
  const int64_t steps = argc > 2 ? strtoll(argv[2], &rest, 10) : DEFAULT_STEPS;
  if (argc < 2 || argc > 3 || *rest != 0 || steps < 1) {
    fputs("Usage: sharded-adam CHECKPOINT [STEPS]\n", stderr);
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);

  const ddp_options on_the_cpu = {.no_nccl = 1};
  ddp_group* world;
  DDP_CHECK(ddp_init(&on_the_cpu, &world));
  const int prints = ddp_rank(world) == 0;

  size_t offset, shard_count;
  ddp_shard(world, FEATURES, &offset, &shard_count);
  size_t* shard_counts = calloc((size_t)ddp_size(world), sizeof *shard_counts);
  DDP_CHECK(ddp_all_gather(world, &shard_count, shard_counts, 1, DDP_UINT64, NULL, DDP_WAIT));

  const ddp_buffer gradients[] = {{gradient, FEATURES, DDP_FLOAT32}};
  ddp_buckets* buckets;
  DDP_CHECK(ddp_buckets_create(world, gradients, 1, 0, DDP_SHARDED, &buckets));

  /* All that the next step depends on, which includes each rank's place in its data. */
  int64_t step = 0;
  uint64_t data_state = (uint64_t)ddp_rank(world) + 1;
  ddp_checkpoint* checkpoint;
  DDP_CHECK(ddp_checkpoint_create(&checkpoint));
  DDP_CHECK(ddp_checkpoint_attach(checkpoint, "step", &step, 1, DDP_INT64, DDP_ALIKE, NULL));
  DDP_CHECK(ddp_checkpoint_attach(checkpoint, "weights", weights, FEATURES, DDP_FLOAT32, DDP_ALIKE, NULL));
  DDP_CHECK(ddp_checkpoint_attach(checkpoint, "mean", mean, shard_count, DDP_FLOAT32, DDP_PER_RANK, NULL));
  DDP_CHECK(ddp_checkpoint_attach(checkpoint, "variance", variance, shard_count, DDP_FLOAT32, DDP_PER_RANK, NULL));
  DDP_CHECK(ddp_checkpoint_attach(checkpoint, "data", &data_state, 1, DDP_UINT64, DDP_PER_RANK, NULL));
  int resumed;
  DDP_CHECK(ddp_checkpoint_restore(checkpoint, world, argv[1], &resumed));
  if (resumed && prints) printf("resumed after step %" PRId64 "\n", step);

  while (step < steps) {
    ++step;
    float loss = forward_and_backward(&data_state);
    DDP_CHECK(ddp_buckets_ready(buckets, 0, NULL));
    DDP_CHECK(ddp_buckets_finish(buckets));
    update(offset, shard_count, step);
    DDP_CHECK(ddp_all_gather_varying(world, weights + offset, weights, shard_counts, DDP_FLOAT32, NULL, DDP_WAIT));
    if (step % SAVE_EVERY != 0) continue;
    DDP_CHECK(ddp_checkpoint_save(checkpoint, world, argv[1]));
    DDP_CHECK(ddp_all_reduce(world, &loss, &loss, 1, DDP_FLOAT32, DDP_AVERAGE, NULL, DDP_WAIT));
    ddp_report(step, 1, (const char*[]){"loss"}, (const double[]){loss});
    if (prints) printf("step %" PRId64 "  loss %.4f\n", step, loss);
  }
  if (prints) printf("hash of the weights: %08" PRIx32 "\n", hash_of_weights());

  ddp_checkpoint_free(checkpoint);
  ddp_buckets_free(buckets);
  free(shard_counts);
  ddp_group_free(world);
  return 0;
}
