// The pure parts: reading the environment, choosing back ends, finding the cause of a failure, and sizes.

#include <catch2/catch.hpp>

#include "collectives/group/call.hpp"
#include "collectives/group/settings.hpp"
#include "collectives/multi_node/blocks.hpp"

using namespace ddp;
using namespace ddp::detail;
using namespace std::chrono_literals;
using Catch::Contains;
using Variables = Environment::Variables;

namespace {

Settings read(const Variables& variables, const Options& options = {},
              const std::optional<Rendezvous>& rendezvous = {}) {
  return read_settings(Environment(variables), rendezvous, options);
}

Variables launched(Variables changes = {}) {
  changes.insert({{"RANK", "1"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "node01"}, {"MASTER_PORT", "29500"}});
  return changes;
}

RankTable rank_table_of(int size, int rank = 0) {
  RankTable rank_table{.rank = rank};
  for (int r = 0; r < size; ++r) {
    rank_table.members.push_back({.world_rank = r,
                                  .pid = 100 + r,
                                  .host = "node01",
                                  .node = "one",
                                  .gpu_bus_id = std::to_string(r),
                                  .nccl = {"2.28.9", "/lib/new.so"}});
  }
  return rank_table;
}

FailureNote note(int rank, Failure failure, std::uint64_t count = 8) {
  return {rank, CallRecord({.signature = {.kind = Kind::all_reduce, .count = count}, .sequence = 5}), 1s,
          std::move(failure)};
}

}  // namespace

TEST_CASE("the launcher's variables are read, and options win over them") {
  CHECK(read({}).rendezvous == Rendezvous{});
  CHECK(read(launched()).rendezvous == Rendezvous{"node01", 29500, 1, 4, true});
  CHECK(!read(launched({{"TORCHELASTIC_USE_AGENT_STORE", "True"}})).rendezvous.rank_0_hosts);
  const Variables tuned{{"DDP_TIMEOUT", "1.5"}, {"DDP_HOST_BACKEND", "Gloo"}, {"DDP_CHECK_CALLS", "1"}};
  const auto from_variables = read(tuned);
  CHECK(
      (from_variables.timeout == 1500ms && from_variables.host_backend == Backend::gloo && from_variables.check_calls));
  const auto from_options = read(tuned, {2s, Backend::shared_memory, false});
  CHECK(
      (from_options.timeout == 2s && from_options.host_backend == Backend::shared_memory && !from_options.check_calls));
  CHECK(read({{"DDP_TIMEOUT", "inf"}}).timeout > 24h * 365);
  CHECK(read({}, {.timeout = std::chrono::milliseconds::max()}).timeout > 24h * 365);
  CHECK(read({{"RANK", "7"}}, {}, Rendezvous{"h", 1, 2, 3}).local_rank == 2);
}

TEST_CASE("a partial or bad environment is refused by name") {
  for (const std::string name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    CHECK_THROWS_WITH(read(launched({{name, ""}})), Contains("init: " + name + " is not set"));
  }
  CHECK_THROWS_WITH(read({{"LOCAL_RANK", "0"}}), Contains("RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT are not set"));
  const std::vector<std::pair<std::string, std::string>> bad{{"RANK", "4"},
                                                             {"RANK", "-1"},
                                                             {"WORLD_SIZE", "0"},
                                                             {"MASTER_PORT", "65536"},
                                                             {"LOCAL_RANK", "x"},
                                                             {"DDP_DEVICE", "0,1"},
                                                             {"DDP_TIMEOUT", "10m"},
                                                             {"DDP_TIMEOUT", "nan"},
                                                             {"DDP_TIMEOUT", "0"},
                                                             {"DDP_CHECK_CALLS", "yes"},
                                                             {"DDP_DEVICE_BACKEND", "gloo"},
                                                             {"DDP_HOST_BACKEND", "mpi"}};
  for (const auto& [name, value] : bad) {
    CHECK_THROWS_WITH(read(launched({{name, value}})), Contains(name + " is") && Contains(value + "'; set it to"));
  }
  CHECK_THROWS_AS(read({}, {.timeout = 0ms}), UsageError);
  CHECK_THROWS_AS(read({}, {.host_backend = Backend::nccl}), UsageError);
  CHECK_THROWS_WITH(read({}, {}, Rendezvous{"h", 1, 3, 3}), Contains("no rank 3"));
  CHECK_THROWS_WITH(read({}, {}, Rendezvous{"h", 0, 0, 2}), Contains("port"));
}

TEST_CASE("a scheduler's task joins the other tasks, unless a launcher or the user says otherwise") {
  Step step{
      .starter = "srun", .name = "7.0", .nodes = {"a", "b"}, .task_count = 4, .task = 3, .placement = {1, 2, 1, 2}};
  const auto read_task = [&](const Variables& variables) {
    return read_settings(Environment(variables), {}, {}, step);
  };
  CHECK(read_task({}).rendezvous == Rendezvous{"a", step.ports().front(), 3, 4});
  CHECK(read_task({}).local_rank == 1);
  CHECK(read_task({{"MASTER_ADDR", "c"}, {"MASTER_PORT", "9"}, {"WORLD_SIZE", "4"}}).rendezvous ==
        Rendezvous{"c", 9, 3, 4});
  CHECK(read_task(launched()).rendezvous.rank == 1);
  CHECK(read_task({{"WORLD_SIZE", "1"}}).rendezvous == Rendezvous{});
  CHECK_THROWS_WITH(read_task({{"WORLD_SIZE", "8"}}), Contains("srun has started 4 tasks, but WORLD_SIZE is 8"));
  step.nodes.clear();
  CHECK_THROWS_WITH(read_task({}), Contains("srun has started 4 tasks on several nodes") && Contains("MASTER_ADDR"));
  step = {.starter = "srun"};
  CHECK(read_task({{"MASTER_ADDR", "c"}, {"MASTER_PORT", "9"}}).rendezvous == Rendezvous{});
}

TEST_CASE("only consecutive ranks of a node share a block") {
  auto rank_table = rank_table_of(5, 4);
  CHECK(Blocks(rank_table).count() == 5);
  rank_table.members[2].node = "two";
  const Blocks blocks(rank_table);
  CHECK((blocks.count() == 3 && blocks.own == 2 && blocks.at(-1).first == 3 && blocks.at(3).size == 2));
}

TEST_CASE("host memory goes through shared memory on one node and through Gloo across nodes") {
  CHECK(choose_host_backend(rank_table_of(1)).backend == Backend::local);
  auto rank_table = rank_table_of(3);
  CHECK(choose_host_backend(rank_table).backend == Backend::shared_memory);
  SECTION("one rank asks for Gloo") {
    rank_table.members[1].wanted_host_backend = Backend::gloo;
    CHECK(choose_host_backend(rank_table).backend == Backend::gloo);
  }
  SECTION("one rank is elsewhere") {
    rank_table.members[2].node = "two";
    CHECK(choose_host_backend(rank_table).backend == Backend::gloo);
    rank_table.members[0].wanted_host_backend = Backend::shared_memory;
    CHECK_THAT(choose_host_backend(rank_table).problem,
               Contains("rank 2 (node01, pid 102) is not on the node of rank 0"));
  }
}

TEST_CASE("NCCL is chosen only where it can work") {
  auto rank_table = rank_table_of(4);
  CHECK(choose_device_backend(rank_table).backend == Backend::nccl);
  rank_table.members[3].gpu_bus_id = "1";
  CHECK_THAT(choose_device_backend(rank_table).problem, Contains("ranks 1, 3 share the GPU at 1 on node01"));
  rank_table.members[3].nccl_host = "another";
  CHECK(choose_device_backend(rank_table).backend == Backend::nccl);
  rank_table.members[2].nccl = {"2.20.5", "/lib/old.so"};
  CHECK_THAT(choose_device_backend(rank_table).problem,
             Contains("2.20.5 on rank 2 (/lib/old.so), 2.28.9 on ranks 0-1, 3 (/lib/new.so)"));
  rank_table.members[1].gpu_problem = "no GPU is visible";
  CHECK(choose_device_backend(rank_table).problem == "on rank 1, no GPU is visible");
}

TEST_CASE("the ranks' notices lead to the first cause") {
  const auto rank_table = rank_table_of(5);
  const auto gone = [&](int rank) { return Failure::lost(rank_table, rank, "gone"); };
  const auto waited = [&](std::vector<int> ranks) { return Failure::timeout(rank_table, std::move(ranks), 1s); };
  const auto root_cause = [&](const std::vector<FailureNote>& notes) {
    const auto [failure, settled] = find_root_cause(notes, rank_table);
    return std::tuple(failure.type, failure.ranks, settled);
  };
  using enum Failure::Type;
  using Outcome = std::tuple<Failure::Type, std::vector<int>, bool>;

  // A rank that hung up after its own notice is not the culprit.
  CHECK(root_cause({note(1, gone(3)), note(0, gone(1))}) == Outcome{lost, {3}, true});
  CHECK(root_cause({note(1, waited({3})), note(0, gone(1))}) == Outcome{timeout, {3}, false});
  // Unless it failed for a reason of its own.
  CHECK(root_cause({note(1, gone(1)), note(0, gone(1))}) == Outcome{lost, {1}, true});
  // A chain of waits ends at the silent rank, and leaves out the silent ranks that nobody waits for.
  CHECK(root_cause({note(0, waited({1})), note(1, waited({2}))}) == Outcome{timeout, {2}, false});
  // Under NCCL nobody knows whom they wait for.
  CHECK(root_cause({note(0, waited({})), note(1, waited({})), note(4, waited({}))}) == Outcome{timeout, {2, 3}, false});
  CHECK(root_cause({note(0, waited({1})), note(1, waited({0}))}) == Outcome{timeout, {}, true});
  CHECK(root_cause({note(0, waited({1})), note(1, waited({0}), 9)}) == Outcome{mismatch, {0, 1}, true});
}

TEST_CASE("bad arguments are refused with the reason") {
  const auto rank_table = rank_table_of(3, 1);
  std::vector<float> floats(12);
  std::vector<int> integers(12);
  const auto part = [&](std::size_t first, std::size_t count) {
    return Buffer(std::span(floats).subspan(first, count));
  };
  const auto check = [&](Kind kind, ConstBuffer input, Buffer output, int peer = kNoRank) {
    return validate({kind, input, output, Op::sum, peer, nullptr, std::source_location::current()}, rank_table);
  };
  CHECK_THROWS_WITH(check(Kind::broadcast, floats, floats, 3),
                    Contains("broadcast at decisions_test.cpp:") && Contains("no rank 3 in a group of 3"));
  CHECK_THROWS_WITH(check(Kind::recv, {}, floats, -1), Contains("no rank -1"));
  CHECK_THROWS_WITH(check(Kind::all_gather, part(0, 2), part(2, 5)), Contains("the output must have 6"));
  CHECK_THROWS_WITH(check(Kind::reduce_scatter, part(0, 7), part(8, 2)), Contains("the input must have 6"));
  CHECK_THROWS_WITH(check(Kind::all_to_all, part(0, 4), part(4, 4)), Contains("cannot be divided among 3"));
  CHECK_THROWS_WITH(check(Kind::all_gather, part(0, 4), integers), Contains("float32 but the output int32"));
  CHECK_THROWS_WITH(check(Kind::all_to_all, floats, floats), Contains("overlap"));
  CHECK_THROWS_WITH(check(Kind::all_gather, part(0, 4), floats), Contains("not this rank's piece"));
  CHECK_THROWS_WITH(check(Kind::send, {nullptr, 1, DataType::int8}, {}, 0), Contains("null pointer"));
  CHECK_THROWS_WITH(check(Kind::send, {reinterpret_cast<char*>(floats.data()) + 1, 1, DataType::int32}, {}, 0),
                    Contains("not aligned"));
  CHECK_THROWS_WITH(check(Kind::all_reduce, part(0, 4), part(1, 4)), Contains("overlap"));
  CHECK_THROWS_WITH(check(Kind::all_reduce, part(0, 4), part(4, 5)), Contains("the output must have 4"));
  const auto vary = [&](ConstBuffer input, Buffer output, const Group::Counts& counts) {
    return validate({.kind = Kind::all_gather_varying, .input = input, .output = output, .output_counts = counts},
                    rank_table);
  };
  CHECK_THROWS_WITH(vary(part(0, 2), part(2, 6), {4, 2}), Contains("has 2 counts, but needs one for each of 3"));
  CHECK_THROWS_WITH(vary(part(0, 2), part(2, 6), {1, 2, 1}), Contains("its counts add up to 4"));
  CHECK_THROWS_WITH(vary(part(0, 2), part(2, 6), {SIZE_MAX, 2, 5}), Contains("add up to more"));
  CHECK_THROWS_WITH(vary(part(0, 2), part(2, 6), {2, 1, 3}), Contains("2 elements in the input, but 1 in the output"));
  CHECK_THROWS_WITH(vary(part(2, 2), part(2, 6), {1, 2, 3}), Contains("not this rank's piece"));
  CHECK(check(Kind::all_gather, part(4, 4), floats).signature.count == 4);
  CHECK(check(Kind::gather, part(0, 4), {}, 0).output == nullptr);
}

TEST_CASE("a group's shared memory stays small and has room for every rank") {
  for (std::size_t ranks = 2; ranks <= 1024; ++ranks) {
    const shm::Layout layout(ranks);
    INFO(ranks);
    REQUIRE(layout.slot_bytes >= 64 * ranks);
    if (ranks <= 64) REQUIRE(layout.total_bytes < std::size_t{40} << 20);
  }
}
