#pragma once

// The test worker's scenarios. Each runs on every rank, checks its own results, and throws if one is wrong.

#include <ddp/ddp.hpp>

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
/// One all-reduce and one message of more than 2^31 elements.
void huge(Setup& setup);
/// FOLDER: the data-parallel helpers.
void helpers(Setup& setup);
/// kill|stop|exit|return VICTIM OPERATION: the others must get the right error.
void lose_peer(Setup& setup);
/// operation|length|type|reduction|root|message|split: the last rank makes another call than the rest.
void disagree(Setup& setup);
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
