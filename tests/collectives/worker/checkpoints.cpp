#include <cstdio>
#include <ddp/data_parallel.hpp>

#include "base/files.hpp"
#include "worker.hpp"

namespace ddp::test {
namespace {

using Values = std::vector<float>;

void expect_refusal(std::string_view cause, const auto& action,
                    std::source_location where = std::source_location::current()) {
  const auto error = expect_error<CheckpointError>(action, where);
  expect(mentions(error, cause), error.what(), where);
}

void only_rank_0_needs_the_file_and_the_arrays(Setup& setup, const std::filesystem::path& file) {
  auto& world = setup.world;
  const auto own_path = world.rank() == 0 ? file : "";
  expect(!Checkpoint::load(world, own_path), "no checkpoint yet");
  cuda::Array<float> weights(setup.place(), Values(1000, static_cast<float>(world.rank() + 1)));
  Checkpoint checkpoint;
  if (world.rank() == 0) checkpoint.put("weights", weights.span());
  checkpoint.save(world, own_path);

  weights.upload(Values(1000, 0));
  Checkpoint::load(world, own_path).value().get("weights", weights.span());
  expect(weights.download() == Values(1000, 1), "restored weights");
  expect_refusal("cannot write", [&] { checkpoint.save(world, file / "below a file"); });

  auto resumed = Checkpoint::load(world, file).value();
  const Values later(3, 2);
  if (world.rank() == 0) resumed.put("weights", later);
  resumed.save(world, file);
  expect(Checkpoint::load(world, file)->count("weights") == 3, "an array that rank 0 alone has changed");
}

void what_would_be_lost_is_refused(Group& world, const std::filesystem::path& file) {
  const auto before = read_file(file);
  const bool is_last = world.rank() == world.size() - 1;
  Values values(2'000'001);
  Checkpoint checkpoint;
  checkpoint.attach("moments", values);
  const auto own_file = file.string() + std::to_string(world.rank());
  expect_refusal("but a checkpoint is one file", [&] { checkpoint.save(world, own_file); });
  expect_refusal("but a checkpoint is one file", [&] { Checkpoint::load(world, own_file); });
  if (is_last) values.back() = 1;
  expect_refusal(fmt::format("'moments' on rank {} differs", world.size() - 1), [&] { checkpoint.save(world, file); });
  if (is_last) checkpoint.attach_per_rank("moments", values);
  expect_refusal("is per rank, but on rank 0 it is not", [&] { checkpoint.save(world, file); });
  checkpoint = {};
  if (is_last) checkpoint.put("extra", values);
  expect_refusal("rank 0 does not have it", [&] { checkpoint.save(world, file); });
  expect(read_file(file) == before, "the file after refusals");
}

void each_rank_gets_its_own_back(Setup& setup, const std::filesystem::path& file) {
  auto& world = setup.world;
  // The last rank's takes more than one chunk.
  const Values own(world.rank() == world.size() - 1 ? 1'100'000 : 7 * world.rank(), static_cast<float>(world.rank()));
  const Values common(50, 3);
  cuda::Array<float> moments(setup.place(), own);
  cuda::Array<float> weights(setup.place(), Values(50));
  Checkpoint attached;
  attached.attach_per_rank("moments", moments.span());
  attached.attach("weights", weights.span());
  weights.upload(common);
  Checkpoint saved = attached;
  if (world.rank() == 1) saved.put_per_rank("only here", common);
  saved.save(world, file);
  expect_refusal("cannot write", [&] { saved.save(world, file / "below a file"); });

  const auto loaded = Checkpoint::load(world, file).value();
  Values copy(loaded.count("moments"));
  loaded.get("moments", copy);
  expect(copy == own && loaded.contains("only here") == (world.rank() == 1), "a rank's own arrays");

  moments.upload(Values(own.size(), -1));
  weights.upload(Values(50, -1));
  Checkpoint too_much = attached;
  if (world.rank() == world.size() - 1) too_much.attach("zebra", copy);
  expect_refusal("has no array 'zebra'", [&] { too_much.restore(world, file); });
  too_much.attach("moments", moments.span());
  expect_refusal("attach it with attach_per_rank()", [&] { too_much.restore(world, file); });
  expect(weights.download() == Values(50, -1), "attached arrays after a refusal");
  expect(attached.restore(world, file) && moments.download() == own && weights.download() == common,
         "restored in place");

  if (world.size() == 1) return;
  auto alone = world.split(world.rank());
  const auto advice = fmt::format("for each of {} ranks; resume with that many", world.size());
  expect_refusal(advice, [&] { attached.restore(alone, file); });
  const auto by_one = Checkpoint::load(alone, file).value();
  expect(by_one.count("weights") == common.size(), "common arrays at another size");
  expect_refusal(advice, [&] { by_one.get("moments", copy); });
  world.barrier();
  if (world.rank() != 0) return;
  by_one.save(alone, file);
  expect(!Checkpoint::load(alone, file)->contains("moments"), "a save after a resume at another size");
}

double peak_bytes() { return 1024 * std::stod(value_after(read_file("/proc/self/status"), "VmHWM:")); }

}  // namespace

void checkpoints(Setup& setup) {
  const auto file = std::filesystem::path(setup.arguments.at(0)) / "new" / "state";
  only_rank_0_needs_the_file_and_the_arrays(setup, file);
  if (setup.world.size() > 1) what_would_be_lost_is_refused(setup.world, file);
  each_rank_gets_its_own_back(setup, file);
  setup.world.barrier();
}

void checkpoint_memory(Setup& setup) {
  const auto& file = setup.arguments.at(0);
  std::vector<char> data(std::size_t{64} << 20, 1);
  const double before = peak_bytes();
  Checkpoint checkpoint;
  if (setup.arguments.at(1) == "attach") {
    checkpoint.attach("data", data);
    if (!checkpoint.restore(setup.world, file)) checkpoint.save(setup.world, file);
  } else if (const auto loaded = Checkpoint::load(setup.world, file)) {
    loaded->get("data", data);
  } else {
    checkpoint.put("data", data);
    checkpoint.save(setup.world, file);
  }
  std::printf("%f\n", (peak_bytes() - before) / static_cast<double>(data.size()));
}

}  // namespace ddp::test
