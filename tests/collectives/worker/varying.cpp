// The conformance of the calls whose pieces vary.

#include <numeric>

#include "collectives/c/binding.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

using Numbers = std::vector<std::int32_t>;

struct VaryingCase {
  enum Operation { all_gather, gather, all_to_all } operation;
  int root;
  bool asynchronous;
  bool through_c;
  bool in_place;
  /// By sender and receiver.
  std::vector<Group::Counts> counts;

  std::size_t count(int from, int to) const { return counts[static_cast<std::size_t>(from)][column(to)]; }
  std::size_t column(int to) const { return operation == all_to_all ? static_cast<std::size_t>(to) : 0; }

  void append_piece(Numbers& numbers, int from, int to) const {
    const auto first = (from * 31 + static_cast<int>(column(to))) * 1'000'000;
    for (std::size_t index = 0; index < count(from, to); ++index) numbers.push_back(first + static_cast<int>(index));
  }
};

VaryingCase draw_varying(std::mt19937_64& random, int round, std::size_t ranks) {
  constexpr std::size_t kScales[] = {1, 1, 3, 50, 5000, 90'000};
  VaryingCase drawn{static_cast<VaryingCase::Operation>(round % 3),
                    static_cast<int>(random() % ranks),
                    random() % 2 == 0,
                    random() % 3 == 0,
                    random() % 3 == 0,
                    std::vector(ranks, Group::Counts(ranks))};
  const std::size_t scales = 1 + random() % std::size(kScales);
  for (auto& row : drawn.counts) {
    for (auto& count : row) count = random() % kScales[random() % scales];
  }
  return drawn;
}

struct Buffers {
  std::span<std::int32_t> input;
  Group::Counts input_counts;
  std::span<std::int32_t> output;
  Group::Counts output_counts;
};

void call_varying(Group& group, const VaryingCase& test, const Buffers& b, Stream stream) {
  if (test.operation == VaryingCase::all_gather) {
    if (test.asynchronous) return group.all_gather_varying_async(b.input, b.output, b.output_counts, stream).wait();
    group.all_gather_varying(b.input, b.output, b.output_counts, stream);
  } else if (test.operation == VaryingCase::gather) {
    if (test.asynchronous)
      return group.gather_varying_async(b.input, b.output, b.output_counts, test.root, stream).wait();
    group.gather_varying(b.input, b.output, b.output_counts, test.root, stream);
  } else {
    if (test.asynchronous)
      return group.all_to_all_varying_async(b.input, b.input_counts, b.output, b.output_counts, stream).wait();
    group.all_to_all_varying(b.input, b.input_counts, b.output, b.output_counts, stream);
  }
}

ddp_status call_varying_through_c(Group& group, const VaryingCase& test, const Buffers& b, Stream stream) {
  ddp_group handle{group};
  if (test.operation == VaryingCase::all_gather)
    return ddp_all_gather_varying(&handle, b.input.data(), b.output.data(), b.output_counts.data(), DDP_INT32, stream,
                                  DDP_WAIT);
  if (test.operation == VaryingCase::gather) {
    return ddp_gather_varying(&handle, b.input.data(), b.input.size(), b.output.data(), b.output_counts.data(),
                              DDP_INT32, test.root, stream, DDP_WAIT);
  }
  return ddp_all_to_all_varying(&handle, b.input.data(), b.input_counts.data(), b.output.data(), b.output_counts.data(),
                                DDP_INT32, stream, DDP_WAIT);
}

void run_varying(const Setup& setup, Group& group, const VaryingCase& test) {
  const int rank = group.rank();
  const bool takes = test.operation != VaryingCase::gather || rank == test.root;
  Buffers buffers;
  Numbers input;
  Numbers output;
  std::size_t own_offset = 0;
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == 0 || test.operation == VaryingCase::all_to_all) test.append_piece(input, rank, peer);
    buffers.input_counts.push_back(test.count(rank, peer));
    if (!takes) continue;
    if (peer == rank) own_offset = output.size();
    test.append_piece(output, peer, rank);
    buffers.output_counts.push_back(test.count(peer, rank));
  }

  // One block holds both buffers between guards.
  const bool in_place = test.in_place && takes && test.operation != VaryingCase::all_to_all;
  const std::size_t input_at = in_place ? 1 + own_offset : output.size() + 2;
  Numbers expected(output.size() + input.size() + 3, -1);
  std::ranges::copy(input, expected.data() + input_at);
  cuda::Array<std::int32_t> block(setup.place(), expected);
  std::ranges::copy(output, expected.data() + 1);
  buffers.input = block.span().subspan(input_at, input.size());
  buffers.output = block.span().subspan(1, output.size());
  if (test.through_c) {
    expect_ok(call_varying_through_c(group, test, buffers, nullptr));
  } else {
    call_varying(group, test, buffers, nullptr);
  }
  expect(block.download() == expected,
         fmt::format("varying operation {} among {}", static_cast<int>(test.operation), group.size()));
}

}  // namespace

void varying_cases(const Setup& setup, Group& group, std::mt19937_64& random, int rounds) {
  for (int round = 0; round < rounds; ++round)
    run_varying(setup, group, draw_varying(random, round, static_cast<std::size_t>(group.size())));
}

}  // namespace ddp::test
