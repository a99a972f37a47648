// Scenarios in which something goes wrong. Ranks print the error that they were meant to get.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>

#include "base/files.hpp"
#include "ddp/data_parallel.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

void show(const std::exception& error) { std::printf("%s\n", error.what()); }

template <class Expected>
void expect_blame(Group& world, int victim, const auto& action) {
  const auto error = expect_error<Expected>(action);
  show(error);
  expect(error.ranks() == std::vector{victim}, "the rank at fault");
  expect(mentions(error, error.operation() + " at faults.cpp:") && mentions(error, fmt::format("rank {} (", victim)),
         "the message names the operation and the rank");
  expect(mentions(error, "lost peer") == std::is_same_v<Expected, PeerLostError>, "only a loss says 'lost peer'");
  expect(expect_error<Expected>([&] { world.barrier(); }).ranks() == error.ranks(), "the group stays broken");
}

}  // namespace

void lose_peer(Setup& setup) {
  auto& world = setup.world;
  const std::string& how = setup.arguments.at(0);
  const int victim = setup.number(1);
  const std::string& operation = setup.arguments.at(2);
  cuda::Array<float> data(setup.place(), std::vector<float>(1 << 20));
  cuda::Array<float> other(setup.place(), 1 << 20);
  const auto start = [&] {
    if (operation == "all_reduce") return world.all_reduce_async(data.span(), Op::sum);
    if (operation == "broadcast") return world.broadcast_async(data.span(), victim);
    return world.send_recv_async(data.span(), (world.rank() + 1) % world.size(), other.span(),
                                 (world.rank() + world.size() - 1) % world.size());
  };
  const auto warm_up = [&] {
    start().wait();
    world.barrier();
  };
  const auto carry_on = [&] {
    warm_up();
    if (how == "stop") world.set_timeout(kShortTimeout);
    if (operation == "split") world.split(0);
    while (true) start().wait();
  };
  if (world.rank() != victim && how == "stop") return expect_blame<TimeoutError>(world, victim, carry_on);
  if (world.rank() != victim) return expect_blame<PeerLostError>(world, victim, carry_on);

  warm_up();
  if (how == "return") return;
  if (how == "exit") std::exit(0);
  const Work in_flight = operation == "split" ? Work() : start();
  ::usleep(200);  // Most often this lands the signal in the middle of the transfer. Any moment must do.
  ::raise(how == "kill" ? SIGKILL : SIGSTOP);
}

void die_mid_message(Setup& setup) {
  auto& world = setup.world;
  const bool sends = (world.rank() == 0) == (setup.arguments.at(0) == "sender");
  std::array victim{::getpid()};
  world.broadcast(victim, 0);
  std::vector<std::uint8_t> data(std::size_t{30} << 20, sends ? 1 : 0);
  const std::jthread killer([&] {
    if (sends) return;
    while (std::atomic_ref(data[4096]).load() == 0) continue;
    ::kill(victim[0], SIGKILL);
  });
  expect_blame<PeerLostError>(world, 0, [&] {
    while (sends) world.send(data, 1 - world.rank());
    while (true) world.recv(data, 1 - world.rank());
  });
}

void disagree(Setup& setup) {
  auto& world = setup.world;
  const std::string& what = setup.arguments.at(0);
  const bool odd = world.rank() == world.size() - 1;
  cuda::Array<float> floats(setup.place(), std::vector<float>(100));
  cuda::Array<int> integers(setup.place(), std::vector<int>(100));
  const auto error = expect_error<MismatchError>([&] {
    if (what == "message") {
      if (world.rank() == 0) world.send(floats.span(), world.size() - 1);
      if (odd) world.recv(floats.span().first(99), 0);
      world.barrier();
    }
    if (!odd && what == "root") return world.broadcast(floats.span(), 0);
    if (!odd) return world.all_reduce(floats.span(), Op::sum);
    if (what == "operation") world.broadcast(floats.span(), 0);
    if (what == "length") world.all_reduce(floats.span().first(99), Op::sum);
    if (what == "empty") world.all_reduce(floats.span().first(0), Op::sum);
    if (what == "type") world.all_reduce(integers.span(), Op::sum);
    if (what == "reduction") world.all_reduce(floats.span(), Op::max);
    if (what == "root") world.broadcast(floats.span(), 1);
    if (what == "split") world.split(0);
  });
  show(error);
  expect(error.ranks().size() == 2 && error.ranks()[1] == world.size() - 1, "the odd rank is one of the two");
}

void miscount(Setup& setup) {
  auto& world = setup.world;
  const std::string& what = setup.arguments.at(0);
  const bool odd = world.rank() == world.size() - 1;
  const Group::Counts even(static_cast<std::size_t>(world.size()), 2);
  Group::Counts shifted = even;
  shifted[0] = 1;
  shifted[1] = 3;
  const std::vector<int> input(2 * even.size());
  std::vector<int> output(input.size());
  show(expect_error<MismatchError>([&] {
    if (what == "gather") world.gather_varying(std::span(input).first(odd ? 0 : 2), output, even, 0);
    if (what == "all-gather") world.all_gather_varying(std::span(input).first(2), output, odd ? shifted : even);
    if (what == "all-to-all") world.all_to_all_varying(input, odd ? shifted : even, output, even);
    world.barrier();
  }));
}

void hang_in_subgroup(Setup& setup) {
  auto& world = setup.world;
  const bool crossed = !setup.arguments.empty();
  auto first = world.split(crossed ? 0 : world.rank() / 2);
  auto second = world.split(crossed ? 0 : world.rank() % 2);
  world.barrier();
  if (!crossed && world.rank() == world.size() - 1) ::pause();
  if (crossed && world.rank() == 1) std::swap(first, second);
  // Rank 0 is the one that gives up, and the furthest from the cause.
  if (!crossed && world.rank() != 0) first.set_timeout(3 * kShortTimeout);
  if (!crossed && world.rank() == 0) second.set_timeout(5 * kShortTimeout / 2);
  cuda::Array<float> data(setup.place(), std::vector<float>(8));
  for (auto* group : {&first, &second}) group->all_reduce(data.span(), Op::sum);
}

void fail_elsewhere(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<float> on_device(setup.place(), std::vector<float>(100));
  std::vector<float> on_host(100);
  world.all_reduce(on_device.span(), Op::sum);
  world.barrier();
  if (setup.arguments.at(0) == "host") {
    show(expect_error<MismatchError>([&] {
      if (world.rank() == 0) world.recv(on_device.span(), 2);
      if (world.rank() == 1) world.send(on_host, 2);
      if (world.rank() == 2) world.recv(std::span(on_host).first(99), 1);
      world.barrier();
    }));
    return;
  }
  if (world.rank() == 2) world.set_timeout(kShortTimeout);
  show(expect_error<TimeoutError>([&] {
    if (world.rank() == 2) return world.recv(on_device.span(), 1);
    world.recv(on_host, 2);
  }));
}

void unwind(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<float> data(setup.place(), std::vector<float>(1 << 20));
  world.all_reduce(data.span(), Op::sum);  // The first call waits for NCCL to connect.
  if (world.rank() != 0) return expect_blame<PeerLostError>(world, 0, [&] { world.recv(data.span(), 0); });
  expect_error<std::domain_error>([&] {
    const Work never_answered = world.all_reduce_async(data.span(), Op::sum);
    throw std::domain_error("the program's own trouble");
  });
  show(expect_error<CommunicationError>([&] { world.barrier(); }));
}

void leave_early(Setup& setup) {
  auto& world = setup.world;
  auto other = world.split(world.rank() == 0 ? 0 : 1);
  cuda::Array<int> data(setup.place(), std::vector<int>(4, world.rank() == 0 ? 42 : 0));
  cuda::Array<int> unrelated(setup.place(), std::vector<int>(4));
  other.all_reduce(unrelated.span(), Op::sum);  // The first call waits for NCCL to connect.
  if (world.rank() == 0) {
    world.send(data.span(), 1);
    if (!setup.arguments.empty()) std::exit(0);
    return;
  }
  if (world.rank() == 2) {
    // Rank 1's stream is held up until rank 0 has gone and rank 1 has had several looks at that.
    std::array nothing{0};
    expect_error<PeerLostError>([&] { world.recv(nothing, 0); });
    ::usleep(300'000);
    return other.all_reduce(unrelated.span(), Op::sum);
  }
  other.all_reduce_async(unrelated.span(), Op::sum);
  world.recv(data.span(), 0);
  expect(data.download()[0] == 42, "the message of a rank that has exited");
}

void save_after_loss(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<float> data(setup.place(), std::vector{1.F});
  const auto reduce_and_save = [&] {
    world.all_reduce_async(data.span(), Op::sum);
    Checkpoint checkpoint;
    checkpoint.put("data", data.span());
    checkpoint.save(world, setup.arguments.at(0));
  };
  reduce_and_save();
  const auto good = read_file(setup.arguments.at(0));
  world.barrier();
  if (world.rank() == 1) ::raise(SIGKILL);
  data.upload(std::vector{-1.F});
  expect_error<PeerLostError>(reduce_and_save);
  expect(read_file(setup.arguments.at(0)) == good, "the last good checkpoint");
}

void drop_group(Setup& setup) {
  cuda::Array<float> data(setup.place(), std::vector{1.F});
  {
    auto group = setup.world.split(0);
    group.all_reduce(data.span(), Op::sum);
    if (group.rank() == 1) ::sleep(6);  // Longer than an exception would allow.
    group.all_reduce_async(data.span(), Op::sum);
  }
  expect(data.download()[0] == 4, "the result of a dropped operation");
}

void pause_store(Setup& setup) {
  auto& world = setup.world;
  auto others = world.split(world.rank() == 0 ? 0 : 1);
  world.barrier();
  if (world.rank() == 0) ::raise(SIGSTOP);
  if (world.rank() != 0 && !setup.arguments.empty()) others.split(0);
  world.barrier();
  world.barrier();
  if (world.rank() == 3) ::raise(SIGKILL);
  std::array token{0};
  expect_blame<PeerLostError>(world, 3, [&] { world.recv(token, world.rank() == 2 ? 3 : 2); });
}

void block_in_cuda(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<float> data(setup.place(), std::vector<float>(1000));
  world.all_reduce(data.span(), Op::sum);
  std::array token{0};
  if (world.rank() == 1) {
    world.recv(token, 0);
    ::raise(setup.arguments.empty() ? SIGKILL : SIGSTOP);
  }
  world.send(token, 1);
  if (setup.arguments.empty()) {
    return expect_blame<PeerLostError>(world, 1, [&] {
      world.all_reduce_async(data.span(), Op::sum);
      cuda::synchronize(nullptr);
      world.barrier();
    });
  }
  world.set_timeout(kShortTimeout);
  expect_blame<TimeoutError>(world, 1, [&] {
    {
      const cuda::Array<float> freed_at_once(setup.place(), 1000);
      world.all_reduce_async(data.span(), Op::sum);
    }
    world.barrier();
  });
}

}  // namespace ddp::test
