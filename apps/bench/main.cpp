// ddp-bench: latency and bandwidth of the collectives, measured and rated as nccl-tests does.

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>

#include "bare_nccl.hpp"
#include "base/text.hpp"
#include "flags.hpp"
#include "gpu/runtime/array.hpp"

namespace bench {
namespace {

using Shape = Collective::Shape;

struct Result {
  std::string name;
  /// nccl-tests' S: the larger of the two buffers.
  std::size_t bytes;
  std::size_t iterations;
  double microseconds;
  double algorithm_bandwidth;
  double bus_bandwidth;
  std::uint64_t errors;
  std::optional<double> nccl_microseconds;

  double overhead_percent() const { return 100 * (microseconds / *nccl_microseconds - 1); }
};

/// The mean time of a call, averaged over the ranks. Device calls are queued back to back and awaited once.
double seconds_per_call(ddp::Group& world, const auto& call, std::size_t iterations, bool queued) {
  world.barrier();
  const auto start = ddp::Clock::now();
  for (std::size_t left = iterations; left > 0; --left) call(!queued || left == 1);
  std::array seconds{std::chrono::duration<double>(ddp::Clock::now() - start).count()};
  world.all_reduce(seconds, ddp::Op::average);
  return seconds[0] / static_cast<double>(iterations);
}

/// The medians of both. They take turns, since a GPU's clocks drift by more than the difference in question.
std::pair<double, double> time_in_turns(const auto& time_ours, const auto& time_bare) {
  std::array<double, 7> ours{};
  std::array<double, 7> bare{};
  time_bare();
  for (std::size_t turn = 0; turn < ours.size(); ++turn) {
    ours[turn] = time_ours();
    bare[turn] = time_bare();
  }
  std::ranges::sort(ours);
  std::ranges::sort(bare);
  return {ours[ours.size() / 2], bare[bare.size() / 2]};
}

Result measure(const Collective& collective, ddp::Group& world, BareNccl* nccl, const Flags& flags, std::size_t count) {
  const bool on_device = flags.memory == ddp::Memory::device;
  const auto place = on_device ? ddp::cuda::Place::device : ddp::cuda::Place::host;
  const std::size_t input_count = count * static_cast<std::size_t>(collective.input_pieces(world.size()));
  const std::size_t output_count = count * static_cast<std::size_t>(collective.output_pieces(world.size()));
  const bool in_place = collective.shape == Shape::in_place;
  ddp::cuda::Array<std::byte> input_memory(place, input_count * size_of(flags.type));
  ddp::cuda::Array<std::byte> output_memory(place, in_place ? 0 : output_count * size_of(flags.type));
  const ddp::Buffer input(input_memory.data(), input_count, flags.type);
  const ddp::Buffer output = in_place ? input : ddp::Buffer(output_memory.data(), output_count, flags.type);

  std::array errors{count_errors(collective, world, input, output, count)};
  world.all_reduce(errors, ddp::Op::sum);

  const auto time = [&](std::size_t calls) {
    const auto call = [&](bool wait) { collective.call(world, input, output, wait); };
    return seconds_per_call(world, call, calls, on_device && count > 0);
  };
  // The warm-up also tells how many calls fill the time.
  std::size_t calls = 2;
  double seconds = time(calls);
  while (!flags.iterations && seconds * static_cast<double>(calls) < 0.01) seconds = time(calls *= 4);
  const std::size_t iterations = flags.iterations.value_or(std::max(5, static_cast<int>(0.1 / seconds)));
  std::optional<double> nccl_microseconds;
  if (const auto bare = nccl != nullptr ? nccl->counterpart(collective, input, output) : BareNccl::Call()) {
    std::tie(seconds, nccl_microseconds) = time_in_turns(
        [&] { return time(iterations); }, [&] { return 1e6 * seconds_per_call(world, bare, iterations, true); });
  } else {
    seconds = time(iterations);
  }

  const std::size_t bytes = std::max(input.size_bytes(), output.size_bytes());
  const double bandwidth = static_cast<double>(bytes) / seconds / 1e9;
  return {std::string(collective.name),
          bytes,
          iterations,
          seconds * 1e6,
          bandwidth,
          bandwidth * collective.bus_factor(world.size()),
          errors[0],
          nccl_microseconds};
}

/// Elements per piece, for each size of the sweep. Sizes too small to give every rank an element count as one that
/// does.
std::vector<std::size_t> sweep(const Collective& collective, int ranks, const Flags& flags) {
  if (collective.shape == Shape::nothing) return {0};
  const auto pieces = std::max(collective.input_pieces(ranks), collective.output_pieces(ranks));
  std::vector<std::size_t> counts;
  for (std::size_t bytes = flags.min_bytes;; bytes *= flags.factor) {
    const auto count = std::max<std::size_t>(1, bytes / size_of(flags.type) / static_cast<std::size_t>(pieces));
    if (counts.empty() || counts.back() != count) counts.push_back(count);
    if (bytes > flags.max_bytes / flags.factor) return counts;
  }
}

/// Prints results as they come. Every string in the JSON is one of our own names, so none needs escaping.
class Report {
 public:
  Report(const ddp::Group& world, const Flags& flags) : prints_(world.rank() == 0), json_(flags.json) {
    if (!prints_) return;
    const std::string backend(to_string(world.backend(flags.memory)));
    const std::string type(to_string(flags.type));
    const bool on_device = flags.memory == ddp::Memory::device;
    if (json_) {
      std::printf(R"({"version": 1, "ranks": %d, "backend": "%s", "type": "%s", )", world.size(), backend.c_str(),
                  type.c_str());
      if (on_device) std::printf(R"("nccl_version": "%s", )", ddp::nccl_info()->version.c_str());
      std::printf(R"("results": [)");
      return;
    }
    std::printf("# %s, %s, %s\n", ddp::count_of(world.size(), "rank").c_str(), backend.c_str(), type.c_str());
    if (on_device) std::printf("# NCCL %s at %s\n", ddp::nccl_info()->version.c_str(), ddp::nccl_info()->path.c_str());
    std::printf("%-15s %12s %12s %12s %12s %7s%s\n", "collective", "bytes", "time (us)", "algbw (GB/s)", "busbw (GB/s)",
                "errors", flags.beside_nccl ? "    NCCL (us) overhead (%)" : "");
  }

  void add(const Result& r) {
    if (!prints_) return;
    if (json_) {
      std::printf(R"(%s  {"collective": "%s", "bytes": %zu, "iterations": %zu, "time_us": %.6g, )"
                  R"("algbw_gbytes_per_s": %.6g, "busbw_gbytes_per_s": %.6g, "errors": %)" PRIu64,
                  std::exchange(separator_, ",\n"), r.name.c_str(), r.bytes, r.iterations, r.microseconds,
                  r.algorithm_bandwidth, r.bus_bandwidth, r.errors);
      if (r.nccl_microseconds)
        std::printf(R"(, "nccl_time_us": %.6g, "overhead_percent": %.6g)", *r.nccl_microseconds, r.overhead_percent());
      std::putchar('}');
    } else {
      std::printf("%-15s %12zu %12.2f %12.3f %12.3f %7" PRIu64, r.name.c_str(), r.bytes, r.microseconds,
                  r.algorithm_bandwidth, r.bus_bandwidth, r.errors);
      if (r.nccl_microseconds) std::printf(" %12.2f %12.1f", *r.nccl_microseconds, r.overhead_percent());
      std::putchar('\n');
    }
  }

  void finish() const {
    if (prints_ && json_) std::puts("\n]}");
  }

 private:
  bool prints_;
  bool json_;
  const char* separator_ = "\n";
};

void run(const Flags& flags) {
  auto world = ddp::init();
  if (world.backend(flags.memory) == ddp::Backend::none) {
    throw std::runtime_error("there is no back end for that memory: " + world.why_no_backend(flags.memory));
  }
  const auto nccl = flags.beside_nccl ? BareNccl::join(world) : nullptr;
  Report report(world, flags);
  std::uint64_t errors = 0;
  for (const auto* collective : flags.collectives) {
    for (const std::size_t count : sweep(*collective, world.size(), flags)) {
      const auto result = measure(*collective, world, nccl.get(), flags, count);
      report.add(result);
      errors += result.errors;
    }
  }
  report.finish();
  if (errors > 0) throw std::runtime_error(fmt::format("wrong elements in the results: {}", errors));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    const auto flags = bench::parse_flags(argc, argv);
    if (flags.help) {
      std::fputs(bench::usage().c_str(), stdout);
    } else {
      bench::run(flags);
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "ddp-bench: %s; see --help\n", error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    std::fputs("ddp-bench: out of memory; lower --max-bytes\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddp-bench: %s\n", error.what());
  }
  return 1;
}
