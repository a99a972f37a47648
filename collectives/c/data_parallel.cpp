#include "ddp/data_parallel.hpp"

#include "collectives/c/binding.hpp"

struct ddp_buckets {
  ddp::GradientBuckets buckets;
};

struct ddp_checkpoint {
  ddp::Checkpoint checkpoint;
};

using namespace ddp::detail;

int ddp_report(int64_t step, size_t metrics, const char* const* names, const double* values) {
  bool taken = false;
  guarded([&] {
    std::map<std::string, double> named;
    for (std::size_t index = 0; index < metrics; ++index) named[names[index]] = values[index];
    taken = ddp::report(step, named);
  });
  return taken ? 1 : 0;
}

void ddp_shard(const ddp_group* group, size_t count, size_t* shard_offset, size_t* shard_count) {
  const ddp::Shard own = ddp::shard(count, ddp_rank(group), ddp_size(group));
  *shard_offset = own.offset;
  *shard_count = own.count;
}

ddp_status ddp_buckets_create(ddp_group* group, const ddp_buffer* gradients, size_t count, size_t bucket_bytes,
                              ddp_spread spread, ddp_buckets** buckets) {
  return guarded([&] {
    ddp_buckets*& result = required(buckets, "the place for the buckets");
    std::vector<ddp::Buffer> views;
    for (const auto& each : std::span(&required(gradients, "gradients"), count))
      views.push_back(view(each.data, each.count, each.type));
    const std::size_t bytes = bucket_bytes != 0 ? bucket_bytes : ddp::GradientBuckets::kDefaultBytes;
    result = new ddp_buckets{spread == DDP_SHARDED ? ddp::GradientBuckets::sharded(group_of(group), views, bytes)
                                                   : ddp::GradientBuckets(group_of(group), views, bytes)};
  });
}

void ddp_buckets_free(ddp_buckets* buckets) { delete buckets; }

ddp_status ddp_buckets_ready_at(DDP_PLACE, ddp_buckets* buckets, size_t index, ddp_stream stream) {
  return guarded(file, line, [&] { required(buckets, "buckets").buckets.ready(index, stream); });
}

ddp_status ddp_buckets_finish(ddp_buckets* buckets) {
  return guarded([&] { required(buckets, "buckets").buckets.finish(); });
}

ddp_status ddp_buckets_finish_on(ddp_buckets* buckets, ddp_stream stream) {
  return guarded([&] { required(buckets, "buckets").buckets.finish_on(stream); });
}

ddp_status ddp_checkpoint_create(ddp_checkpoint** checkpoint) {
  return guarded([&] {
    ddp_checkpoint*& result = required(checkpoint, "the place for the checkpoint");
    result = new ddp_checkpoint;
  });
}

void ddp_checkpoint_free(ddp_checkpoint* checkpoint) { delete checkpoint; }

ddp_status ddp_checkpoint_attach(ddp_checkpoint* checkpoint, const char* name, void* data, size_t count, ddp_type type,
                                 ddp_spread spread, ddp_stream stream) {
  return guarded([&] {
    const auto attach = spread == DDP_PER_RANK ? &ddp::Checkpoint::attach_per_rank : &ddp::Checkpoint::attach;
    (required(checkpoint, "checkpoint").checkpoint.*attach)(&required(name, "name"), view(data, count, type), stream);
  });
}

ddp_status ddp_checkpoint_save_at(DDP_PLACE, const ddp_checkpoint* checkpoint, ddp_group* group, const char* path) {
  return guarded(file, line,
                 [&] { required(checkpoint, "checkpoint").checkpoint.save(group_of(group), &required(path, "path")); });
}

ddp_status ddp_checkpoint_restore_at(DDP_PLACE, ddp_checkpoint* checkpoint, ddp_group* group, const char* path,
                                     int* found) {
  return guarded(file, line, [&] {
    const bool exists = required(checkpoint, "checkpoint").checkpoint.restore(group_of(group), &required(path, "path"));
    if (found != nullptr) *found = exists ? 1 : 0;
  });
}
