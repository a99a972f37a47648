#pragma once

// The test worker's scenarios. Each runs on every rank, checks its own results, and throws if one is wrong.

#include <ddp/ddp.h>

#include <ddp/ddp.hpp>
#include <random>

#include "base/text.hpp"
#include "gpu/runtime/array.hpp"

namespace ddp::test {

/// Long enough that a healthy rank on a busy machine is not taken for the frozen one.
inline constexpr std::chrono::seconds kShortTimeout{4};

struct Setup {
  Group world;
  Memory memory;
  std::vector<std::string> arguments;

  cuda::Place place() const { return memory == Memory::device ? cuda::Place::device : cuda::Place::host; }
  int number(std::size_t argument) const { return std::stoi(arguments.at(argument)); }
};

inline void expect(bool holds, const std::string& what, std::source_location where = std::source_location::current()) {
  if (!holds) throw std::logic_error(fmt::format("{}:{}: wrong: {}", where.file_name(), where.line(), what));
}

inline void expect_ok(ddp_status status, std::source_location where = std::source_location::current()) {
  expect(status == DDP_OK, ddp_last_error(), where);
}

inline bool mentions(const std::exception& error, std::string_view text) { return contains(error.what(), text); }

template <class Expected>
Expected expect_error(const auto& action, std::source_location where = std::source_location::current()) {
  try {
    action();
  } catch (const Expected& error) {
    return error;
  }
  throw std::logic_error(fmt::format("{}:{}: no error was thrown", where.file_name(), where.line()));
}

/// SEED ROUNDS: random calls against the reference, then every fixed case.
void conformance(Setup& setup);
// Two parts of it.
void varying_cases(const Setup& setup, Group& group, std::mt19937_64& random, int rounds);
void batches(Setup& setup);
/// Operations and buckets in a CUDA graph. With "lose-peer", rank 1 dies before the last launch.
void graphs(Setup& setup);
/// A program with NCCL calls of its own.
void own_communicator(Setup& setup);
/// One all-reduce and one message of more than 2^31 elements.
void huge(Setup& setup);
/// FOLDER: the data-parallel helpers.
void helpers(Setup& setup);
/// FOLDER: what a checkpoint keeps and refuses. Part of the helpers.
void checkpoints(Setup& setup);
/// FILE put|attach: saves or loads 64 MiB, and prints how many times that the process has grown by.
void checkpoint_memory(Setup& setup);
/// kill|stop|exit|return VICTIM OPERATION: the others must get the right error.
void lose_peer(Setup& setup);
/// operation|length|type|reduction|root|message|split: the last rank makes another call than the rest.
void disagree(Setup& setup);
/// gather|all-gather|all-to-all: the last rank's counts differ.
void miscount(Setup& setup);
/// The last rank hangs, and the others wait for it or for each other in two subgroups. With "crossed", two ranks enter
/// two groups in opposite orders.
void hang_in_subgroup(Setup& setup);
/// An exception passes an unfinished Work.
void unwind(Setup& setup);
/// Rank 0 exits after its part of a message, while rank 1's stream has yet to reach the recv.
void leave_early(Setup& setup);
/// Rank 1 dies, and rank 0 waits on its stream and not on the library. With "free", rank 1 freezes, and rank 0
/// waits in cudaFree.
void block_in_cuda(Setup& setup);
/// FILE: rank 1 dies between two saves, and the second must leave the first alone.
void save_after_loss(Setup& setup);
/// A subgroup goes out of scope while its operation waits for a rank that is late.
void drop_group(Setup& setup);
void fail_elsewhere(Setup& setup);
void die_mid_message(Setup& setup);
/// Rank 0, which hosts the store, stops itself until the test continues it. Then rank 3 dies.
void pause_store(Setup& setup);

}  // namespace ddp::test
