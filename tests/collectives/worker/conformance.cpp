// The one suite that every back end must pass.

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/environment.hpp"
#include "collectives/c/binding.hpp"
#include "reference.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

enum Operation {
  kAllReduce,
  kAllReduceInto,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kGather,
  kScatter,
  kAllToAll,
  kRing
};

/// All ranks draw the same cases, and can work out each other's inputs.
struct Case {
  Operation operation;
  DataType type;
  Op op;
  std::size_t count;
  int root;
  bool asynchronous;
  bool in_place;
  std::uint64_t seed;
  bool through_c;

  bool reduces() const { return operation <= kReduceScatter; }
  std::size_t bytes() const { return count * size_of(type); }
};

Case draw_case(std::mt19937_64& random, int round, int ranks, Memory memory) {
  // Empty, tiny, around a cache line and the algorithms' thresholds, and over several slots and rings.
  constexpr std::size_t kScales[] = {0, 1, 12, 12, 70, 70, 700, 700, 9000, 9000, 70'000, 300'000};
  Case drawn{.operation = static_cast<Operation>(round % (kRing + 1)),
             .type = static_cast<DataType>(random() % kTypeCount),
             .op = static_cast<Op>(random() % 5),
             .root = static_cast<int>(random() % static_cast<unsigned>(ranks)),
             .asynchronous = random() % 2 == 0,
             .in_place = random() % 3 == 0,
             .seed = random(),
             .through_c = random() % 3 == 0};
  const std::size_t scale = kScales[random() % std::size(kScales)];
  drawn.count = scale == 0 ? 0 : 1 + random() % scale;
  // Only recent GPUs reduce 8-bit floats.
  const bool has_fp8 = memory == Memory::host || std::getenv("DDP_TEST_GPU_HAS_FP8") != nullptr;
  if (!has_fp8 && drawn.reduces() && drawn.type >= DataType::float8_e4m3) drawn.type = DataType::float16;
  return drawn;
}

/// Integers take their whole range, so that they wrap. Floats lie between 0.5 and 2, with either sign.
Bytes input_of(const Case& test, int rank, int piece) {
  std::mt19937_64 random(test.seed + static_cast<unsigned>(rank * 1000 + piece));
  Bytes bytes(test.bytes());
  with_type(test.type, [&]<class T>(T) {
    for (std::size_t i = 0; i < test.count; ++i) {
      const std::uint64_t bits = random();
      if constexpr (std::is_integral_v<T>) {
        set_element(bytes, i, static_cast<T>(bits));
      } else {
        const double magnitude = 0.5 + 1.5 * static_cast<double>(bits >> 11) * 0x1p-53;
        set_element(bytes, i, T(static_cast<Widened<T>>(bits % 2 == 0 ? magnitude : -magnitude)));
      }
    }
  });
  return bytes;
}

Bytes pieces(int count, const auto& piece) {
  Bytes all;
  for (int index = 0; index < count; ++index) {
    const Bytes next = piece(index);
    all.insert(all.end(), next.begin(), next.end());
  }
  return all;
}

/// Nothing on a rank that gets no result.
std::optional<Bytes> expected_output(const Case& test, int rank, int ranks) {
  const auto reduced = [&](int piece) {
    std::vector<Bytes> inputs(static_cast<std::size_t>(ranks));
    for (int from = 0; from < ranks; ++from) inputs[static_cast<std::size_t>(from)] = input_of(test, from, piece);
    return reference_reduce(inputs, test.type, test.op);
  };
  switch (test.operation) {
    case kAllReduce:
    case kAllReduceInto: return reduced(0);
    case kReduce: return rank == test.root ? reduced(0) : input_of(test, rank, 0);
    case kReduceScatter: return reduced(rank);
    case kBroadcast: return input_of(test, test.root, 0);
    case kGather:
      if (rank != test.root) return std::nullopt;
      [[fallthrough]];
    case kAllGather: return pieces(ranks, [&](int from) { return input_of(test, from, 0); });
    case kScatter: return input_of(test, test.root, rank);
    case kAllToAll: return pieces(ranks, [&](int from) { return input_of(test, from, rank); });
    default: return input_of(test, (rank + ranks - 1) % ranks, 0);
  }
}

/// The host back ends promise the reference's very bits. NCCL picks its own order, and rounds at every step.
bool matches(const Bytes& actual, const Bytes& expected, const Case& test, const Setup& setup, int ranks) {
  if (actual == expected) return true;
  if (setup.memory == Memory::host || !test.reduces() || test.type < DataType::float16) return false;
  if (test.op == Op::min || test.op == Op::max) return false;
  constexpr int kMantissaBits[] = {10, 7, 23, 52, 3, 2};
  const int type = static_cast<int>(test.type) - static_cast<int>(DataType::float16);
  const double relative = std::ldexp(ranks, -kMantissaBits[type]);
  bool close = true;
  with_type(test.type, [&]<class T>(T) {
    for (std::size_t i = 0; i < test.count; ++i) {
      const auto want = static_cast<double>(element<T>(expected, i));
      const double scale = test.op == Op::product ? std::abs(want) : test.op == Op::sum ? 2 * ranks : 2;
      close = close && std::abs(static_cast<double>(element<T>(actual, i)) - want) <= relative * scale;
    }
  });
  return close;
}

#define RETURN_EITHER_FORM(name, ...)                                   \
  if (test.asynchronous) return group.name##_async(__VA_ARGS__).wait(); \
  return group.name(__VA_ARGS__)

void call(Group& group, const Case& test, Buffer in, Buffer out, Stream stream) {
  const bool is_root = group.rank() == test.root;
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  switch (test.operation) {
    case kAllReduce: RETURN_EITHER_FORM(all_reduce, in, test.op, stream);
    case kAllReduceInto: RETURN_EITHER_FORM(all_reduce_into, in, out, test.op, stream);
    case kReduce: RETURN_EITHER_FORM(reduce, in, test.op, test.root, stream);
    case kReduceScatter: RETURN_EITHER_FORM(reduce_scatter, in, out, test.op, stream);
    case kBroadcast: RETURN_EITHER_FORM(broadcast, in, test.root, stream);
    case kAllGather: RETURN_EITHER_FORM(all_gather, in, out, stream);
    case kGather: RETURN_EITHER_FORM(gather, in, is_root ? out : Buffer(), test.root, stream);
    case kScatter: RETURN_EITHER_FORM(scatter, is_root ? in : Buffer(), out, test.root, stream);
    case kAllToAll: RETURN_EITHER_FORM(all_to_all, in, out, stream);
    case kRing: RETURN_EITHER_FORM(send_recv, in, next, out, previous, stream);
  }
}

void call_through_c(Group& group, const Case& test, void* in, void* out, Stream stream) {
  ddp_group handle{group};
  ddp_work* work = nullptr;
  ddp_work** end = test.asynchronous ? &work : DDP_WAIT;
  const std::size_t count = test.count;
  const auto type = static_cast<ddp_type>(test.type);
  const auto op = static_cast<ddp_op>(test.op);
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const bool is_root = group.rank() == test.root;
  const auto start = [&] {
    switch (test.operation) {
      case kAllReduce:
      case kAllReduceInto: return ddp_all_reduce(&handle, in, out, count, type, op, stream, end);
      case kReduce: return ddp_reduce(&handle, in, count, type, op, test.root, stream, end);
      case kReduceScatter: return ddp_reduce_scatter(&handle, in, out, count, type, op, stream, end);
      case kBroadcast: return ddp_broadcast(&handle, in, count, type, test.root, stream, end);
      case kAllGather: return ddp_all_gather(&handle, in, out, count, type, stream, end);
      case kGather: return ddp_gather(&handle, in, is_root ? out : nullptr, count, type, test.root, stream, end);
      case kScatter: return ddp_scatter(&handle, is_root ? in : nullptr, out, count, type, test.root, stream, end);
      case kAllToAll: return ddp_all_to_all(&handle, in, out, count, type, stream, end);
      default: return ddp_send_recv(&handle, in, count, next, out, count, previous, type, stream, end);
    }
  };
  expect_ok(start());
  if (test.asynchronous) expect_ok(ddp_wait(work));
}

void run_case(const Setup& setup, Group& group, const Case& test, Stream stream) {
  const auto is = [&](auto... operations) { return ((test.operation == operations) || ...); };
  const int rank = group.rank();
  const int inputs = is(kReduceScatter, kScatter, kAllToAll) ? group.size() : 1;
  const int outputs = is(kAllGather, kGather, kAllToAll) ? group.size() : 1;
  const Bytes input = pieces(inputs, [&](int piece) { return input_of(test, rank, piece); });

  // One block holds both buffers between guards, which shows any write outside the output.
  constexpr std::size_t kGuard = 24;
  const std::size_t own_piece = static_cast<std::size_t>(rank) * test.bytes();
  const std::size_t output_bytes = static_cast<std::size_t>(outputs) * test.bytes();
  std::size_t input_at = kGuard;
  std::size_t output_at = is(kAllReduce, kReduce, kBroadcast) ? input_at : input_at + input.size() + kGuard;
  if (test.in_place && is(kReduceScatter, kScatter)) output_at = input_at + own_piece;
  if (test.in_place && is(kAllGather, kGather)) input_at = output_at + own_piece;
  Bytes before(std::max(input_at + input.size(), output_at + output_bytes) + kGuard, std::byte{0x5a});
  std::copy(input.begin(), input.end(), before.data() + input_at);

  cuda::Array<std::byte> block(setup.place(), before.size());
  block.upload(before, stream);
  if (test.through_c) {
    call_through_c(group, test, block.data() + input_at, block.data() + output_at, stream);
  } else {
    call(group, test, {block.data() + input_at, input.size() / size_of(test.type), test.type},
         {block.data() + output_at, output_bytes / size_of(test.type), test.type}, stream);
  }
  // On another stream than the call's: the call has promised that the result is there.
  Bytes after = block.download();

  const auto name = fmt::format("operation {} on {} x {}, {}, root {} of {}", static_cast<int>(test.operation),
                                test.count, to_string(test.type), to_string(test.op), test.root, group.size());
  const Bytes actual(after.data() + output_at, after.data() + output_at + output_bytes);
  if (const auto expected = expected_output(test, rank, group.size())) {
    expect(matches(actual, *expected, test, setup, group.size()), name);
    std::copy(actual.begin(), actual.end(), before.data() + output_at);
  }
  expect(after == before, "memory outside the output, after " + name);
  if (is(kAllReduce, kAllReduceInto)) {
    const std::string_view bits(reinterpret_cast<const char*>(actual.data()), actual.size());
    const auto hashes = group.all_gather_bytes(std::to_string(std::hash<std::string_view>()(bits)));
    expect(std::count(hashes.begin(), hashes.end(), hashes[0]) == group.size(), "equal bits after " + name);
  }
}

void random_cases(const Setup& setup, Group& group, std::mt19937_64& random, int rounds) {
  std::optional<cuda::Stream> own_stream;
  if (setup.memory == Memory::device) own_stream.emplace();
  for (int round = 0; round < rounds; ++round) {
    const Case test = draw_case(random, round, group.size(), setup.memory);
    run_case(setup, group, test, own_stream && test.seed % 4 != 0 ? own_stream->get() : nullptr);
  }
}

/// Larger than the parts into which any back end cuts a reduction.
void long_reductions(Setup& setup) {
  for (const auto operation : {kAllReduce, kReduce, kReduceScatter}) {
    const std::size_t count = 530'003 / (operation == kReduceScatter ? setup.world.size() : 1);
    run_case(setup, setup.world, {operation, DataType::int64, Op::sum, count, setup.world.size() / 2}, nullptr);
  }
}

void operations_in_flight_keep_their_order(Setup& setup) {
  auto& world = setup.world;
  cuda::Array<int> data(setup.place(), std::vector<int>(5000, world.rank() + 1));
  std::vector<Work> works;
  works.push_back(world.all_reduce_async(data.span(), Op::max));
  works.push_back(world.barrier_async());
  works.push_back(world.all_reduce_async(data.span(), Op::sum));
  world.all_reduce(data.span(), Op::sum);
  expect(works[0].done() && works[2].done(), "a blocking call comes after the asynchronous ones before it");
  works[1].wait();
  expect(data.download() == std::vector<int>(5000, world.size() * world.size() * world.size()), "chained reductions");
}

void messages_arrive_in_order(Setup& setup) {
  auto& world = setup.world;
  const int last = world.size() - 1;
  for (int message = 0; last > 0 && message < 40; ++message) {
    const std::vector<int> content(static_cast<std::size_t>(message * message * 37), message);
    cuda::Array<int> data(setup.place(), world.rank() == 0 ? content : std::vector<int>(content.size()));
    if (world.rank() == 0 && message % 2 == 0) world.send(data.span(), last);
    if (world.rank() == 0 && message % 2 != 0) world.send_async(data.span(), last).wait();
    if (world.rank() != last) continue;
    if (message % 3 == 0) {
      world.recv(data.span(), 0);
    } else {
      world.recv_async(data.span(), 0).wait();
    }
    expect(data.download() == content, fmt::format("message {}", message));
  }
}

/// Tiny messages take another way than the rest, and there are more here than that way holds.
void tiny_messages_keep_their_place(Group& world) {
  const auto content = [](int message) { return std::vector<int>(message % 7 == 3 ? 50 : message % 3, message); };
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  for (const int burst : {1, 3, 12}) {
    for (int message = 0; message < burst; ++message) {
      const auto data = content(message);
      world.send_async(data, next).wait();
    }
    for (int message = 0; message < burst; ++message) {
      std::vector<int> data(content(message).size(), -1);
      world.recv_async(data, previous).wait();
      expect(data == content(message), fmt::format("tiny message {} of {}", message, burst));
    }
  }
}

/// Too large for any buffering. NCCL needs send_recv for this.
void host_sends_do_not_hold_up_receives(Group& world) {
  const int previous = (world.rank() + world.size() - 1) % world.size();
  const std::vector<int> out(700'001, world.rank());
  std::vector<int> in(out.size(), -1);
  auto sending = world.send_async(out, (world.rank() + 1) % world.size());
  world.barrier();
  world.recv(in, previous);
  sending.wait();
  expect(in == std::vector<int>(in.size(), previous), "a ring of asynchronous sends");
}

void uneven_bytes(Group& world) {
  std::vector<std::string> texts(static_cast<std::size_t>(world.size()));
  for (std::size_t rank = 1; rank < texts.size(); ++rank) {
    // Rank 2's needs more than one round.
    texts[rank] = std::string(rank == 2 ? 3'000'001 : rank * 3, static_cast<char>(rank)) + std::string("\0\xff", 2);
  }
  const auto& own = texts[static_cast<std::size_t>(world.rank())];
  const int root = world.size() / 2;
  expect(world.all_gather_bytes(own) == texts, "all_gather_bytes");
  expect(world.gather_bytes(own, root) == (world.rank() == root ? texts : std::vector<std::string>()), "gather_bytes");
  expect(world.all_gather_bytes("") == std::vector<std::string>(texts.size()), "all_gather_bytes of nothing");
}

void barrier_waits_for_everyone(Group& world) {
  if (world.size() == 1) return world.barrier();
  std::array token{0};
  if (world.rank() == 1) world.recv(token, 0);
  auto barrier = world.barrier_async();
  if (world.rank() == 0) {
    for (int look = 0; look < 2000; ++look) expect(!barrier.done(), "a barrier that rank 1 has not entered");
    world.send(token, 1);
  }
  barrier.wait();
}

void scalars(Group& world) {
  expect(world.all_reduce_value(world.rank() + 1, Op::sum) == world.size() * (world.size() + 1) / 2,
         "a sum of scalars");
  expect(world.all_reduce_value(0.5 * world.rank(), Op::max) == 0.5 * (world.size() - 1), "a maximum of scalars");
}

/// The tests tell nodes apart by GROUP_RANK.
void nodes(Group& world) {
  const auto node = Environment::of_this_process().get("GROUP_RANK").value_or("");
  const auto all = world.all_gather_bytes(node);
  expect(world.local_rank() == std::count(all.begin(), all.begin() + world.rank(), node), "local_rank");
  expect(world.local_size() == std::ranges::count(all, node), "local_size");
  auto local = world.split_by_node();
  expect(local.rank() == world.local_rank(), "the order of a node's ranks");
  expect(local.all_gather_bytes(node) == std::vector(static_cast<std::size_t>(world.local_size()), node),
         "a node's ranks");
}

void subgroups(Setup& setup, std::mt19937_64& random) {
  auto& world = setup.world;
  auto half = world.split(world.rank() % 2, -world.rank());
  std::vector<std::string> members;
  for (int rank = world.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == world.rank() % 2) members.push_back(std::to_string(rank));
  }
  expect(half.all_gather_bytes(std::to_string(world.rank())) == members, "the members of a subgroup, by key");
  random_cases(setup, half, random, 20);
  varying_cases(setup, half, random, 6);
  auto quarter = half.split(half.rank() / 2);
  expect(quarter.rank() == half.rank() % 2, "equal keys keep the order");
  random_cases(setup, quarter, random, 10);
  nodes(world);
  world.barrier();
}

}  // namespace

void conformance(Setup& setup) {
  std::mt19937_64 random(static_cast<unsigned>(setup.number(0)));
  random_cases(setup, setup.world, random, setup.number(1));
  varying_cases(setup, setup.world, random, setup.number(1) / 3);
  long_reductions(setup);
  scalars(setup.world);
  batches(setup);
  operations_in_flight_keep_their_order(setup);
  messages_arrive_in_order(setup);
  tiny_messages_keep_their_place(setup.world);
  host_sends_do_not_hold_up_receives(setup.world);
  uneven_bytes(setup.world);
  barrier_waits_for_everyone(setup.world);
  // Ranks that are threads have no store to form groups through.
  if (setup.arguments.back() != "without-subgroups") subgroups(setup, random);
}

void huge(Setup& setup) {
  auto& world = setup.world;
  constexpr std::size_t kCount = (std::size_t{1} << 31) + 1001;
  cuda::Array<std::uint8_t> data(setup.place(), kCount);
  // The period is prime, so an offset that wrapped at a power of two would show.
  const auto for_each_period = [&](int factor, const auto& use) {
    std::vector<std::uint8_t> period(1'000'003);
    for (std::size_t i = 0; i < period.size(); ++i) period[i] = static_cast<std::uint8_t>(i % 251 * factor);
    for (std::size_t at = 0; at < kCount; at += period.size()) {
      use(data.data() + at, std::span(period).first(std::min(period.size(), kCount - at)));
    }
  };
  const auto fill = [](std::uint8_t* at, std::span<std::uint8_t> values) {
    cuda::copy(at, values.data(), values.size());
  };
  const auto check = [](std::uint8_t* at, std::span<std::uint8_t> values) {
    std::vector<std::uint8_t> actual(values.size());
    cuda::copy(actual.data(), at, actual.size());
    expect(std::memcmp(actual.data(), values.data(), actual.size()) == 0, "a buffer of over 2^31 elements");
  };
  for_each_period(world.rank() + 1, fill);
  if (setup.arguments.empty()) {
    world.all_reduce(data.span(), Op::sum);
    for_each_period(world.size() * (world.size() + 1) / 2, check);
  }
  if (world.rank() == 0) {
    for_each_period(7, fill);
    world.send(data.span(), 1);
  } else {
    world.recv(data.span(), 0);
  }
  for_each_period(7, check);
}

}  // namespace ddp::test
