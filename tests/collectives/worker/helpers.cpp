#include <algorithm>
#include <cmath>
#include <ddp/data_parallel.hpp>
#include <numeric>
#include <thread>

#include "collectives/c/binding.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

using Floats = std::vector<float>;

void first_parameters(Setup& setup) {
  const int rank = setup.world.rank();
  cuda::Array<float> weights(setup.place(), Floats(100, static_cast<float>(rank + 5)));
  std::array steps{rank + 9};
  broadcast_parameters(setup.world, {weights.span(), steps});
  expect(weights.download() == Floats(100, 5) && steps[0] == 9, "broadcast_parameters");
}

void buckets_average_in_any_order(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<float> flat(setup.place(), 30);
  cuda::Array<float> apart(setup.place(), 7);
  cuda::Array<double> other_type(setup.place(), 3);
  // One bucket of two adjacent gradients, one of two that need a copy, one for the other type, and an empty gradient.
  GradientBuckets buckets(world,
                          {flat.span().first(10), flat.span().subspan(10, 10), Buffer(), flat.span().last(10),
                           apart.span(), other_type.span()},
                          80);
  for (int step = 0; step < 3; ++step) {
    const auto own = static_cast<float>(2 * world.rank() + step);
    flat.upload(Floats(30, own));
    apart.upload(Floats(7, -own));
    other_type.upload(std::vector<double>(3, own));
    for (int turn = 0; turn < 5; ++turn) buckets.ready(static_cast<std::size_t>((turn + world.rank() + step) % 6));
    expect_error<UsageError>([&] { buckets.finish(); });
    expect_error<UsageError>([&] { buckets.ready(static_cast<std::size_t>((world.rank() + step) % 6)); });
    buckets.ready(static_cast<std::size_t>((5 + world.rank() + step) % 6));
    buckets.finish();
    const auto all_near = [&](const auto& values, double sign) {
      const auto near = [&](double value) { return std::abs(value - sign * (world.size() - 1 + step)) < 1e-5; };
      return std::all_of(values.begin(), values.end(), near);
    };
    expect(all_near(flat.download(), 1) && all_near(apart.download(), -1) && all_near(other_type.download(), 1),
           "averaged gradients");
  }
}

/// Rank 0 does not go on to finish() until the others have their averages, so its buckets must travel unattended.
void buckets_travel_before_finish(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<float> gradient(setup.place(), Floats(100'000, 1));
  GradientBuckets buckets(world, {gradient.span()});
  std::array token{0};
  buckets.ready(0);
  for (int rank = 1; world.rank() == 0 && rank < world.size(); ++rank) world.recv(token, rank);
  buckets.finish();
  if (world.rank() != 0) world.send(token, 0);
}

void sharded_buckets(Setup& setup) {
  auto& world = setup.world;
  const auto ranks = static_cast<std::size_t>(world.size());
  std::vector<cuda::Array<int>> gradients;
  std::vector<Buffer> views;
  for (const std::size_t count : {5 * ranks, 5 * ranks + 1, std::size_t{1}, 40'000 * ranks})
    views.emplace_back(gradients.emplace_back(setup.place(), count).span());
  auto buckets = GradientBuckets::sharded(world, views, 1000);
  for (int step = 0; step < 2; ++step) {
    for (std::size_t index = 0; index < gradients.size(); ++index) {
      std::vector<int> values(views[index].count());
      std::iota(values.begin(), values.end(), 2 * world.rank() + step);
      gradients[index].upload(values);
      buckets.ready(index);
    }
    if (step == 0) buckets.finish();
    if (step == 1) buckets.finish_on(nullptr);
    for (auto& gradient : gradients) {
      const auto values = gradient.download();
      const auto [offset, count] = shard(values.size(), world.rank(), world.size());
      expect(world.all_reduce_value(count, Op::sum) == values.size(), "the shards cover a gradient");
      for (std::size_t i = offset; i < offset + count; ++i)
        expect(values[i] == static_cast<int>(i) + world.size() - 1 + step, "a shard");
    }
  }
}

/// The others do not start the second step until rank 0 has come to its end. The first lets NCCL connect.
void buckets_need_not_block_the_host(Setup& setup) {
  auto& world = setup.world;
  const cuda::Stream stream;
  cuda::Array<int> first(setup.place(), 10);
  cuda::Array<int> second(setup.place(), 10);
  GradientBuckets buckets(world, {first.span().first(5), second.span()});
  for (int step = 0; step < 2; ++step) {
    first.upload(std::vector<int>(10, 2 * world.rank()), stream.get());
    second.upload(std::vector<int>(10, 2 * world.rank() + step), stream.get());
    if (step == 1 && world.rank() != 0) world.barrier();
    buckets.ready(1, stream.get());
    buckets.ready(0, stream.get());
    buckets.finish_on(stream.get());
    if (step == 1 && world.rank() == 0) world.barrier();
    expect(second.download(stream.get()) == std::vector<int>(10, world.size() - 1 + step), "a stream after finish_on");
  }
}

void a_step_through_c(Setup& setup) {
  ddp_group world{setup.world};
  ddp_group* reversed = nullptr;
  expect_ok(ddp_split(&world, 0, -ddp_rank(&world), &reversed));
  const int size = ddp_size(reversed);
  expect(ddp_rank(reversed) == size - 1 - setup.world.rank(), "the order of a split");
  const bool on_device = setup.memory == Memory::device;
  expect((ddp_device(reversed) >= 0) == on_device && (ddp_why_no_nccl(reversed) == nullptr) == on_device, "the GPU");

  cuda::Array<int> gradient(setup.place(), std::vector<int>(6, 2 * ddp_rank(reversed)));
  const ddp_buffer gradients{gradient.data(), 6, DDP_INT32};
  ddp_buckets* buckets = nullptr;
  expect_ok(ddp_buckets_create(reversed, &gradients, 1, 0, DDP_ALIKE, &buckets));
  expect_ok(ddp_buckets_ready(buckets, 0, nullptr));
  expect_ok(ddp_buckets_finish_on(buckets, nullptr));
  expect(gradient.download() == std::vector<int>(6, size - 1), "buckets through C");
  ddp_buckets_free(buckets);

  ddp_work* work = nullptr;
  expect_ok(ddp_all_reduce(reversed, gradient.data(), gradient.data(), 6, DDP_INT32, DDP_SUM, nullptr, &work));
  while (ddp_done(work) == 0) std::this_thread::yield();
  ddp_work_free(work);
  expect(gradient.download() == std::vector<int>(6, size * (size - 1)), "an operation that was polled");
  setup.world.barrier();
  ddp_group_free(reversed);
}

void metrics_merge(Group& world) {
  const double ranks = world.size();
  Metrics metrics;
  metrics.mean("loss", world.rank(), world.rank() + 1);
  metrics.sum("samples", 10);
  metrics.min("least", world.rank() - 3);
  metrics.max("most", world.rank());
  if (world.rank() == world.size() - 1) metrics.mean("only here", 4);
  const std::map<std::string, double> expected{
      {"loss", 2 * (ranks - 1) / 3}, {"samples", 10 * ranks}, {"least", -3}, {"most", ranks - 1}, {"only here", 4}};
  expect(metrics.merge(world) == expected, "merged metrics");
  expect(metrics.merge(world).empty(), "metrics start afresh");
}

}  // namespace

void helpers(Setup& setup) {
  first_parameters(setup);
  buckets_average_in_any_order(setup);
  buckets_travel_before_finish(setup);
  sharded_buckets(setup);
  if (setup.memory == Memory::device) buckets_need_not_block_the_host(setup);
  a_step_through_c(setup);
  metrics_merge(setup.world);
  checkpoints(setup);
}

}  // namespace ddp::test
