// collectives-worker SCENARIO host|device [ARGUMENTS]: one rank of a test. worker.hpp lists most scenarios.

#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstdio>
#include <future>
#include <map>

#include "base/files.hpp"
#include "collectives/group/state.hpp"
#include "collectives/shm/segment.hpp"
#include "collectives/shm/shm.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

/// Says what init() found, and adds up the ranks.
void hello(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<int> ranks(setup.place(), std::vector{world.rank()});
  init().all_reduce(ranks.span(), Op::sum);
  const auto nccl = nccl_info().value_or(NcclInfo{"none", "none"});
  const auto line =
      fmt::format("rank={} size={} local={} sum={} host={} device={} gpu={} nccl={} path={}", world.rank(),
                  world.size(), world.local_rank(), ranks.download()[0], to_string(world.backend(Memory::host)),
                  to_string(world.backend(Memory::device)), world.device().value_or(-1), nccl.version, nccl.path);
  std::puts(line.c_str());
}

/// The first attempt ends in a failure after it has filled the store.
void hello_after_restart(Setup& setup) {
  hello(setup);
  setup.world.barrier();
  if (std::string_view(std::getenv("TORCHELASTIC_RESTART_COUNT")) == "0") std::exit(3);
}

/// A new thread starts on GPU 0, where the library must not make a context.
void call_from_thread(Setup& setup) {
  cuda::Array<int> data(setup.place(), std::vector{1});
  std::async(std::launch::async, [&] { setup.world.all_reduce(data.span(), Op::sum); }).get();
  expect(data.download()[0] == setup.world.size(), "a call from another thread");
}

void misuse_device(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<int> device(setup.place(), std::vector{1});
  std::vector<int> host(static_cast<std::size_t>(world.size()));
  std::puts(expect_error<UsageError>([&] { world.all_gather(device.span(), host); }).what());
  std::puts(expect_error<UsageError>([&] { world.send(device.span(), world.rank()); }).what());
  hello(setup);
}

void average_small_floats(Setup& setup) {
  const Float8E4M3 value(1.5F);
  cuda::Array<Float8E4M3> data(setup.place(), std::vector{value});
  cuda::Array<Float8E4M3> copy(setup.place(), 1);
  setup.world.all_reduce(data.span(), Op::average);
  setup.world.reduce(data.span(), Op::average, 0);
  setup.world.reduce_scatter(data.span(), copy.span(), Op::average);
  expect(static_cast<float>(copy.download()[0]) == 1.5F, "the average over one rank");
}

void use_per_thread_stream(Setup& setup) {
  cuda::Array<int> data(setup.place(), std::vector{1});
  const auto per_thread = std::bit_cast<Stream>(std::uintptr_t{2});
  std::puts(expect_error<UsageError>([&] { setup.world.all_reduce(data.span(), Op::sum, per_thread); }).what());
}

/// A hundred equal all-reduces.
void repeat(Setup& setup) {
  cuda::Array<int> data(setup.place(), std::vector{0});
  setup.world.all_reduce(data.span(), Op::sum);
  if (!setup.arguments.empty()) setup.world.set_timeout(kShortTimeout);
  for (int call = 1; call < 100; ++call) setup.world.all_reduce(data.span(), Op::sum);
}

/// kill|stop: rank 1 does that before the first operation, for which NCCL has yet to connect.
void fail_before_first_call(Setup& setup) {
  if (setup.world.rank() == 1) ::raise(setup.arguments.at(0) == "kill" ? SIGKILL : SIGSTOP);
  setup.world.set_timeout(kShortTimeout);
  const auto error = expect_error<CommunicationError>([&] { hello(setup); });
  expect(error.ranks() == std::vector{1}, error.what());
  std::puts(error.what());
}

/// Prints how many more sockets a subgroup's collectives leave open.
void count_sockets(Setup& setup) {
  const auto sockets = [] {
    return std::ranges::count_if(numbered_entries("/proc/self/fd"), [](int fd) {
      return read_link(fmt::format("/proc/self/fd/{}", fd)).starts_with("socket:");
    });
  };
  const auto before = sockets();
  auto group = setup.world.split(0);
  std::vector<float> data(1 << 20);
  group.all_reduce(data, Op::sum);
  group.broadcast(data, 1);
  group.all_gather_bytes("text");
  std::printf("%td\n", sockets() - before);
  setup.world.barrier();  // Rank 0 counts the store's sockets too, which close as the others exit.
}

/// Of the sizes for which every node gets all the inputs.
void reduce_small_buffers(Setup& setup) {
  auto& world = setup.world;
  for (int round = 0; round < 50; ++round) {
    std::vector<int> data(800, world.rank() + round);
    world.all_reduce(data, Op::sum);
    expect(data == std::vector<int>(800, world.size() * (world.size() - 1) / 2 + world.size() * round), "a small sum");
  }
}

/// 6 MB from two ranks, which a slow link takes longer to carry than the timeout.
void all_gather_for_long(Setup& setup) {
  const std::vector<char> input(3'000'000);
  std::vector<char> output(input.size() * static_cast<std::size_t>(setup.world.size()));
  setup.world.set_timeout(kShortTimeout);
  setup.world.all_gather(input, output);
}

/// BYTES: rank 1 sends that much and exits, and rank 0 receives it only then.
void send_and_exit(Setup& setup) {
  auto& world = setup.world;
  std::vector<char> data(static_cast<std::size_t>(setup.number(0)), static_cast<char>(world.rank()));
  if (world.rank() == 1) return world.send(data, 0);
  std::getchar();
  world.recv(data, 1);
  expect(std::ranges::count(data, 1) == std::ssize(data), "the message of a rank that has exited");
}

/// A child's exit() runs the library's exit handler, which must not take the parent out of the group.
void fork_child(Setup& setup) {
  const pid_t child = ::fork();
  if (child == 0) {
    Group(std::move(setup.world)).rank();  // Leaves the exit handler with the last handle.
    std::exit(0);
  }
  ::waitpid(child, nullptr, 0);
  hello(setup);
}

void loop_forever(Setup& setup) {
  cuda::Array<float> data(setup.place(), std::vector<float>(1 << 20));
  setup.world.all_reduce(data.span(), Op::sum);
  setup.world.barrier();
  if (!setup.arguments.empty()) setup.world.set_timeout(kShortTimeout);
  std::puts("running");
  while (true) setup.world.all_reduce(data.span(), Op::sum);
}

void skip_barrier(Setup& setup) {
  hello(setup);
  if (setup.world.rank() == 1) ::pause();
  setup.world.barrier();
}

/// Prints how many of far more reports than a pipe holds were taken.
void flood_with_reports(Setup&) {
  int taken = 0;
  for (int step = 0; step < 100'000; ++step) taken += report(step, {{"\"odd\"\n\\name", 0.1}}) ? 1 : 0;
  std::printf("%d\n", taken);
}

/// RANKS SEED ROUNDS: the suite on shared memory, with the ranks as threads on one mapping.
void conformance_on_threads(const std::vector<std::string>& arguments) {
  detail::RankTable rank_table;
  for (int rank = 0; rank < std::stoi(arguments.at(0)); ++rank) rank_table.members.push_back({.world_rank = rank});
  const auto segment = std::make_shared<detail::shm::Segment>(rank_table.size());
  std::vector<std::future<void>> ranks;
  for (; rank_table.rank < rank_table.size(); ++rank_table.rank) {
    ranks.push_back(std::async(std::launch::async, [&, rank_table] {
      const auto make = [&](detail::GroupContext& context) { return detail::shm::make_backend(context, segment); };
      Setup setup{detail::GroupFactory::assemble(rank_table, make),
                  Memory::host,
                  {arguments.at(1), arguments.at(2), "without-subgroups"}};
      conformance(setup);
      setup.arguments = {"length"};
      disagree(setup);
    }));
  }
  for (auto& rank : ranks) rank.get();
}

void run(const std::string& scenario, const std::string& memory, const std::vector<std::string>& arguments) {
  if (scenario == "threads") return conformance_on_threads(arguments);
  if (scenario == "count-gpus") return static_cast<void>(std::printf("%d\n", cuda::device_count()));
  if (scenario == "explicit") {  // HOST PORT RANK SIZE
    const Rendezvous rendezvous{arguments.at(0), static_cast<std::uint16_t>(std::stoi(arguments.at(1))),
                                std::stoi(arguments.at(2)), std::stoi(arguments.at(3))};
    init(rendezvous);
    Setup setup{init(rendezvous), Memory::host};
    return hello(setup);
  }
  const std::map<std::string, void (*)(Setup&)> scenarios{{"hello", hello},
                                                          {"hello-after-restart", hello_after_restart},
                                                          {"repeat", repeat},
                                                          {"small-reductions", reduce_small_buffers},
                                                          {"long-all-gather", all_gather_for_long},
                                                          {"fail-before-first-call", fail_before_first_call},
                                                          {"count-sockets", count_sockets},
                                                          {"send-and-exit", send_and_exit},
                                                          {"graphs", graphs},
                                                          {"own-communicator", own_communicator},
                                                          {"checkpoint-memory", checkpoint_memory},
                                                          {"miscount", miscount},
                                                          {"hang-in-subgroup", hang_in_subgroup},
                                                          {"call-from-thread", call_from_thread},
                                                          {"misuse-device", misuse_device},
                                                          {"average-fp8", average_small_floats},
                                                          {"fork", fork_child},
                                                          {"loop", loop_forever},
                                                          {"skip-barrier", skip_barrier},
                                                          {"report", flood_with_reports},
                                                          {"conformance", conformance},
                                                          {"huge", huge},
                                                          {"helpers", helpers},
                                                          {"lose-peer", lose_peer},
                                                          {"disagree", disagree},
                                                          {"unwind", unwind},
                                                          {"save-after-loss", save_after_loss},
                                                          {"drop-group", drop_group},
                                                          {"fail-elsewhere", fail_elsewhere},
                                                          {"die-mid-message", die_mid_message},
                                                          {"pause-store", pause_store},
                                                          {"per-thread-stream", use_per_thread_stream},
                                                          {"leave-early", leave_early},
                                                          {"block-in-cuda", block_in_cuda}};
  Setup setup{init(), memory == "device" ? Memory::device : Memory::host, arguments};
  scenarios.at(scenario)(setup);
}

}  // namespace
}  // namespace ddp::test

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    ddp::test::expect(argc >= 3, "the number of arguments");
    ddp::test::run(argv[1], argv[2], {argv + 3, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
