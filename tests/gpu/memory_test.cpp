#include <catch2/catch.hpp>

#include "launcher/diagnosis/gpu_memory.hpp"

using namespace ddp;
using namespace std::chrono_literals;

namespace {

constexpr std::uint64_t kGib = std::uint64_t{1} << 30;
constexpr int kWorker = 100;

gpu::Usages in_use(std::uint64_t bytes, std::map<int, std::uint64_t> holders = {}) {
  return {{2, {.memory_used = bytes, .holders = std::move(holders)}}};
}

}  // namespace

TEST_CASE("the wait for GPU memory") {
  const TimePoint start;
  launcher::GpuMemoryWait wait(in_use(5 * kGib), {kWorker}, start);
  SECTION("is bounded for what the job's processes hold") {
    const auto usages = in_use(13 * kGib, {{kWorker, 8 * kGib}});
    CHECK(wait.judge(usages, start).held == "8 GiB on GPU 2");
    CHECK(wait.judge(usages, start + 19s).wait);
    CHECK_FALSE(wait.judge(usages, start + 20s).wait);
  }
  SECTION("lasts only while memory that nobody holds shrinks") {
    CHECK(wait.judge(in_use(60 * kGib), start).wait);
    CHECK(wait.judge(in_use(40 * kGib), start + 5s).wait);
    CHECK(wait.judge(in_use(40 * kGib), start + 7s).wait);
    CHECK_FALSE(wait.judge(in_use(40 * kGib), start + 8s).wait);
  }
  SECTION("is not for what was in use before, or for a MIG neighbour's") {
    auto usages = in_use(35 * kGib);
    usages[2].other_instances = 30 * kGib;
    CHECK_FALSE(wait.judge(usages, start).wait);
  }
}
