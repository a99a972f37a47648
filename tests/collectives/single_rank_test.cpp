// The public API in a group of one.

#include <boost/crc.hpp>
#include <catch2/catch.hpp>
#include <cmath>
#include <ddp/data_parallel.hpp>
#include <fstream>
#include <numeric>
#include <set>

#include "base/call_page.hpp"
#include "base/files.hpp"
#include "ddp/ddp.h"
#include "tests/support/temporary_folder.hpp"

using namespace ddp;
using Catch::Contains;
using Indices = std::vector<std::size_t>;

namespace {

Group alone() { return init(Rendezvous{}).split(0); }

std::string with_checksum(std::string bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(crc.checksum() >> shift);
  return bytes;
}

/// Version 1 of the format, byte by byte: the array "w" holds the int32 values 1 and 2.
std::string first_format() {
  using namespace std::string_literals;
  return with_checksum("ddp-ckpt\1\0\0\0"s + "\1\0\0\0\0\0\0\0"s + "\1\0\0\0\0\0\0\0w"s + "\2"s +
                       "\x08\0\0\0\0\0\0\0"s + "\1\0\0\0\2\0\0\0"s);
}

/// Version 2, from one rank: its own "m" holds the uint8 value 7, and the common "w" the uint8 value 9.
std::string second_format() {
  using namespace std::string_literals;
  const auto one = "\1\0\0\0\0\0\0\0"s;
  return with_checksum("ddp-ckpt\2\0\0\0"s + "\2\0\0\0\0\0\0\0"s + "\1\0\0\0"s + one + "m\1\0\0\0\0"s + one + "\7" +
                       one + "w\1\xff\xff\xff\xff" + one + "\x09");
}

}  // namespace

TEST_CASE("buffers take their type from the elements and refuse temporaries") {
  std::vector<long long> numbers(3);
  const std::array<BFloat16, 2> constants{};
  CHECK((Buffer(numbers).type() == DataType::int64 && Buffer(numbers).size_bytes() == 24));
  CHECK(ConstBuffer(constants).type() == DataType::bfloat16);
  CHECK(Buffer(std::as_writable_bytes(std::span(numbers))).count() == 24);
  STATIC_REQUIRE(!std::is_convertible_v<const std::vector<int>&, Buffer>);
  STATIC_REQUIRE(!std::is_convertible_v<std::vector<int>, Buffer>);
  STATIC_REQUIRE(!std::is_convertible_v<std::vector<int>, ConstBuffer>);
  STATIC_REQUIRE(!std::is_convertible_v<ConstBuffer, Buffer>);
}

TEST_CASE("a rank can send to itself, and a recv that nobody answers times out") {
  auto group = alone();
  const std::array sent{1, 2};
  std::array<int, 2> received{};
  auto early = group.recv_async(received, 0);
  group.send(sent, 0);
  early.wait();
  CHECK(received == sent);
  group.set_timeout(std::chrono::milliseconds(1));
  CHECK_THROWS_AS(group.recv(received, 0), TimeoutError);
  CHECK_THROWS_AS(group.barrier(), TimeoutError);
}

TEST_CASE("the call page names the group, and the first release's shorter one can still be read") {
  alone().barrier();
  const std::string_view page(reinterpret_cast<const char*>(&CallPage::own()), sizeof(CallPage));
  CHECK_THAT(CallPage::read(page).value().group, Contains("(split at single_rank_test.cpp:"));
  const auto released = CallPage::read(page.substr(0, 176)).value();
  CHECK((released.operation == "barrier" && released.file == "single_rank_test.cpp" && released.group.empty()));
}

TEST_CASE("a usage error leaves the group usable") {
  auto group = alone();
  std::array data{5};
  CHECK_THROWS_AS(group.broadcast(data, 1), UsageError);
  group.all_reduce(data, Op::average);
  CHECK(data[0] == 5);
}

TEST_CASE("the sampler's shares cover the data at any world size") {
  for (const std::size_t samples : {0, 1, 3, 10, 101}) {
    const Indices whole = Sampler(samples, 0, 1, 9).training(4);
    Indices all(samples);
    std::iota(all.begin(), all.end(), 0);
    REQUIRE(std::is_permutation(whole.begin(), whole.end(), all.begin(), all.end()));
    for (int size = 1; size <= 5; ++size) {
      std::multiset<std::size_t> evaluated;
      Indices interleaved((samples + size - 1) / size * size);
      for (int rank = 0; rank < size; ++rank) {
        const Sampler sampler(samples, rank, size, 9);
        for (const auto index : sampler.evaluation()) evaluated.insert(index);
        const Indices share = sampler.training(4);
        REQUIRE(share.size() * size == interleaved.size());
        for (std::size_t turn = 0; turn < share.size(); ++turn) interleaved[turn * size + rank] = share[turn];
      }
      CHECK(Indices(evaluated.begin(), evaluated.end()) == all);
      interleaved.resize(samples);
      CHECK(interleaved == whole);
    }
  }
  CHECK(Sampler(100, 0, 1, 9).training(4) != Sampler(100, 0, 1, 9).training(5));
  CHECK(Sampler(100, 0, 1, 9).training(4) != Sampler(100, 0, 1, 10).training(4));
  CHECK_THROWS_AS(Sampler(100, 2, 2), UsageError);
}

TEST_CASE("metrics weigh their samples and keep their kinds apart") {
  auto group = alone();
  Metrics metrics;
  metrics.mean("loss", 1, 3);
  metrics.mean("loss", 5);
  metrics.mean("loss", NAN, 0);
  metrics.mean("unused", 1, 0);
  CHECK_THROWS_WITH(metrics.sum("loss", 1), Contains("'loss' is used both for average and for sum"));
  CHECK_THROWS_AS(metrics.mean("loss", 1, -1), UsageError);
  const auto merged = metrics.merge(group);
  CHECK(merged.at("loss") == 2);
  CHECK(std::isnan(merged.at("unused")));
}

TEST_CASE("checkpoints keep the first format") {
  auto group = alone();
  const test::TemporaryFolder folder;
  const auto checkpoint = Checkpoint::load(group, folder.write("old", first_format())).value();
  std::array<int, 2> values{};
  checkpoint.get("w", values);
  CHECK(values == std::array{1, 2});
  CHECK((checkpoint.contains("w") && !checkpoint.contains("v") && checkpoint.count("w") == 2));

  folder.write("new.partial", "left by a writer that was killed");
  checkpoint.save(group, folder.path() + "/new");
  CHECK(read_file(folder.path() + "/new") == first_format());
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 2);

  std::array<float, 2> floats{};
  CHECK_THROWS_WITH(checkpoint.get("w", floats),
                    Contains("/old has 'w' as 2 x int32, but the program wants 2 x float32"));
  CHECK_THROWS_WITH(checkpoint.get("v", values), Contains("/old has no array 'v'"));
}

TEST_CASE("a checkpoint with an array for each rank has the second format") {
  auto group = alone();
  const test::TemporaryFolder folder;
  std::array<std::uint8_t, 2> values{};
  Checkpoint checkpoint;
  checkpoint.attach_per_rank("m", std::span(values).first(1));
  checkpoint.attach("w", std::span(values).last(1));
  REQUIRE(checkpoint.restore(group, folder.write("old", second_format())));
  CHECK(values == std::array<std::uint8_t, 2>{7, 9});
  checkpoint.save(group, folder.path() + "/new");
  CHECK(read_file(folder.path() + "/new") == second_format());
}

TEST_CASE("C gets a status for each kind of error, and a message with its own line") {
  const ddp_options options{.host = "", .size = 1};
  ddp_group* world = nullptr;
  ddp_group* group = nullptr;
  REQUIRE(ddp_init(&options, &world) == DDP_OK);
  REQUIRE(ddp_split_by_node(world, &group) == DDP_OK);
  CHECK((ddp_rank(group) == 0 && ddp_size(group) == 1 && ddp_local_rank(group) == 0 && ddp_local_size(group) == 1));
  int value = 0;
  const auto line = std::to_string(__LINE__ + 1);
  CHECK(ddp_broadcast(group, &value, 1, DDP_INT32, 5, nullptr, DDP_WAIT) == DDP_ERROR_USAGE);
  CHECK_THAT(ddp_last_error(), Contains("broadcast at single_rank_test.cpp:" + line + " on rank 0 in group "));
  CHECK(ddp_barrier(nullptr, DDP_WAIT) == DDP_ERROR_USAGE);
  CHECK(ddp_batch_end(group, DDP_WAIT) == DDP_ERROR_USAGE);
  CHECK(ddp_set_timeout(group, -1) == DDP_ERROR_USAGE);
  ddp_checkpoint* checkpoint = nullptr;
  REQUIRE(ddp_checkpoint_create(&checkpoint) == DDP_OK);
  CHECK(ddp_checkpoint_restore(checkpoint, group, "/", nullptr) == DDP_ERROR_CHECKPOINT);
  CHECK_THAT(ddp_last_error(), Contains("Is a directory"));
  ddp_work* work = nullptr;
  REQUIRE(ddp_set_timeout(group, 0.001) == DDP_OK);
  REQUIRE(ddp_recv(group, &value, 1, DDP_INT32, 0, nullptr, &work) == DDP_OK);
  CHECK(ddp_wait(work) == DDP_ERROR_TIMEOUT);
  ddp_checkpoint_free(checkpoint);
  ddp_group_free(group);
  ddp_group_free(world);
}

TEST_CASE("a checkpoint with any bit flipped or any tail missing is refused by name") {
  auto group = alone();
  const test::TemporaryFolder folder;
  const auto good = GENERATE(first_format(), second_format());
  std::vector<std::string> damaged{good + "x"};
  for (std::size_t at = 0; at < good.size(); ++at) {
    damaged.push_back(good.substr(0, at));
    for (int bit = 0; bit < 8; ++bit) damaged.emplace_back(good)[at] = static_cast<char>(good[at] ^ 1 << bit);
  }
  for (const auto& bytes : damaged) {
    const auto file = folder.write("state", bytes);
    REQUIRE_THROWS_WITH(Checkpoint::load(group, file), Contains(file) && Contains("damaged"));
  }
  CHECK_THROWS_WITH(Checkpoint::load(group, folder.path()), Contains("cannot read") && Contains("Is a directory"));
}

TEST_CASE("a checkpoint that cannot be written leaves nothing behind") {
  auto group = alone();
  const test::TemporaryFolder folder;
  folder.write("state/in the way", "");
  CHECK_THROWS_WITH(Checkpoint().save(group, folder.path() + "/state"), Contains("cannot write the checkpoint"));
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}
