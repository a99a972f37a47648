// Scenarios that call CUDA and NCCL themselves.

#include <cuda_runtime_api.h>
#include <ddp/nccl.h>
#include <nccl.h>

#include <csignal>
#include <cstdio>
#include <ddp/data_parallel.hpp>
#include <ddp/nccl.hpp>

#include "collectives/c/binding.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

class Graph {
 public:
  Graph(Stream stream, const std::function<void()>& calls) : stream_(stream) {
    expect(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess, "the start of a capture");
    calls();
    expect(cudaStreamEndCapture(stream, &graph_) == cudaSuccess, "the end of a capture");
    expect(cudaGraphInstantiateWithFlags(&ready_, graph_, 0) == cudaSuccess, "a graph");
  }
  Graph(Graph&&) = delete;
  ~Graph() {
    cudaGraphExecDestroy(ready_);
    cudaGraphDestroy(graph_);
  }

  void launch() const { expect(cudaGraphLaunch(ready_, stream_) == cudaSuccess, "a graph's launch"); }

 private:
  Stream stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t ready_ = nullptr;
};

}  // namespace

void graphs(Setup& setup) {
  auto& world = setup.world;
  const auto ranks = static_cast<std::size_t>(world.size());
  const cuda::Stream stream;
  cuda::Array<int> count(setup.place(), std::vector{1});
  cuda::Array<int> gradient(setup.place(), 4 * ranks);
  const auto own = gradient.span().subspan(shard(4 * ranks, world.rank(), world.size()).offset, 4);
  auto buckets = GradientBuckets::sharded(world, {gradient.span()});
  // It is still unfinished, as far as the library knows, when the capture begins.
  world.all_reduce_async(count.span(), Op::max, stream.get());
  const Graph step(stream.get(), [&] {
    world.all_reduce(count.span(), Op::sum, stream.get());
    buckets.ready(0, stream.get());
    buckets.finish_on(stream.get());
    world.all_gather_async(own, gradient.span(), stream.get()).wait();
    expect_error<UsageError>([&] { world.watch(stream.get()); });
    std::array on_host{1};
    expect_error<UsageError>([&] { GradientBuckets(world, {on_host}).ready(0, stream.get()); });
    world.all_reduce(on_host, Op::sum, stream.get());
  });
  expect(count.download(stream.get())[0] == 1, "a capture runs nothing");

  ddp_group handle{world};
  int expected = 1;
  for (int launch = 0; launch < 3; ++launch) {
    gradient.upload(std::vector<int>(4 * ranks, 2 * world.rank() + launch), stream.get());
    step.launch();
    if (world.rank() == 0) world.watch(stream.get()).wait();
    if (world.rank() == 1) expect_ok(ddp_watch(&handle, stream.get(), DDP_WAIT));
    expected *= world.size();
    expect(count.download(stream.get())[0] == expected, "an all-reduce in a graph");
    expect(gradient.download(stream.get()) == std::vector<int>(4 * ranks, world.size() - 1 + launch),
           "buckets in a graph");
  }
  world.barrier();
  if (setup.arguments.empty()) return;
  if (world.rank() == 1) ::raise(SIGKILL);
  step.launch();
  const auto error = expect_error<PeerLostError>([&] { world.watch(stream.get()).wait(); });
  expect(error.ranks() == std::vector{1}, "the rank that a graph waits for");
  cuda::synchronize(stream.get());
}

void own_communicator(Setup& setup) {
  auto& world = setup.world;
  std::printf("%s\n", world.why_no_backend(Memory::device).c_str());
  ddp_group half{world.split(world.rank() % 2)};
  std::array<ncclComm_t, 2> communicators{make_nccl_comm(world)};
  expect_ok(ddp_make_nccl_comm(&half, &communicators[1]));

  const cuda::Stream stream;
  cuda::Array<float> ones(setup.place(), std::vector{1.F, 1.F});
  for (std::size_t index = 0; index < communicators.size(); ++index) {
    float* data = ones.data() + index;
    // Programs take any other result for an error.
    expect(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, communicators[index], stream.get()) == ncclSuccess,
           "NCCL's call");
  }
  const std::vector sizes{static_cast<float>(world.size()), static_cast<float>(half.group.size())};
  expect(ones.download(stream.get()) == sizes, "the ranks of the program's communicators");
  for (auto* communicator : communicators) expect(ncclCommDestroy(communicator) == ncclSuccess, "a communicator's end");
}

}  // namespace ddp::test
