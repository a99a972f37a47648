// The conformance of calls that start together.

#include "collectives/c/binding.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

using Integers = std::vector<int>;

/// Every rank sends before it receives, which outside a batch would block on the GPU.
void collectives_and_messages_proceed_together(Setup& setup, bool through_c) {
  auto& world = setup.world;
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  constexpr std::size_t kLong = 200'000;
  cuda::Array<int> sums(setup.place(), Integers(100, world.rank() + 1));
  cuda::Array<int> out(setup.place(), Integers(kLong, world.rank()));
  cuda::Array<int> in(setup.place(), Integers(kLong, -1));
  Integers on_host{world.rank()};
  if (through_c) {
    ddp_group handle{world};
    expect_ok(ddp_batch_begin(&handle));
    expect_ok(ddp_send(&handle, out.data(), kLong, DDP_INT32, next, nullptr, DDP_NO_WAIT));
    expect_ok(ddp_all_reduce(&handle, sums.data(), sums.data(), 100, DDP_INT32, DDP_SUM, nullptr, DDP_NO_WAIT));
    expect(ddp_barrier(&handle, DDP_WAIT) == DDP_ERROR_USAGE, "a blocking call in a batch");
    expect_ok(ddp_all_reduce(&handle, on_host.data(), on_host.data(), 1, DDP_INT32, DDP_MAX, nullptr, DDP_NO_WAIT));
    expect_ok(ddp_recv(&handle, in.data(), kLong, DDP_INT32, previous, nullptr, DDP_NO_WAIT));
    expect_ok(ddp_batch_end(&handle, DDP_WAIT));
  } else {
    Work receiving;
    world.batch_async([&] {
      world.send_async(out.span(), next);
      world.all_reduce_async(sums.span().first(40), Op::sum);
      world.all_reduce_async(sums.span().subspan(40), Op::sum);
      world.all_reduce_async(on_host, Op::max);
      receiving = world.recv_async(in.span(), previous);
      expect_error<UsageError>([&] { receiving.wait(); });
    });
    receiving.wait();
  }
  expect(sums.download() == Integers(100, world.size() * (world.size() + 1) / 2), "reductions in a batch");
  expect(in.download() == Integers(kLong, previous) && on_host[0] == world.size() - 1, "a ring in a batch");
}

/// Only rank 0 tries these, so a call that had started would be unmatched.
void a_batch_that_throws_starts_nothing(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<int> data(setup.place(), Integers{1});
  const auto refused_after_a_call = [&](const auto& mistake) {
    expect_error<UsageError>([&] {
      world.batch([&] {
        world.all_reduce_async(data.span(), Op::max);
        mistake();
      });
    });
  };
  if (world.rank() == 0) {
    refused_after_a_call([&] { world.barrier(); });
    refused_after_a_call([&] { world.batch([] {}); });
    refused_after_a_call([&] { world.broadcast_async(data.span(), -1); });
    if (setup.memory == Memory::device) {
      const cuda::Stream other;
      refused_after_a_call([&] { world.broadcast_async(data.span(), 0, other.get()); });
    }
    world.batch([] {});
  }
  world.all_reduce(data.span(), Op::sum);
  expect(data.download()[0] == world.size(), "the call after a batch that threw");
}

}  // namespace

void batches(Setup& setup) {
  collectives_and_messages_proceed_together(setup, false);
  collectives_and_messages_proceed_together(setup, true);
  a_batch_that_throws_starts_nothing(setup);
}

}  // namespace ddp::test
