// Data-parallel training from start to end: ddplaunch --nproc-per-node 4 ./train
//
// Every rank holds the whole network and takes its own share of each batch. The ranks average their gradients,
// so they all make the same update and their copies stay equal.

#include <array>
#include <ddp/data_parallel.hpp>

#include "flags.hpp"
#include "network.hpp"

namespace train {
namespace {

constexpr std::size_t kTrainingSamples = 1440;  // The other 357 are for the test.
constexpr int kBatch = 60;                      // Over all ranks, so the world size does not change what is learnt.

/// On GPUs only if every rank has one of its own.
Place choose_place(const ddp::Group& world) {
  const bool on_gpus = world.backend(ddp::Memory::device) == ddp::Backend::nccl && has_kernels();
  auto why_not = world.why_no_backend(ddp::Memory::device);
  if (why_not.empty()) why_not = "no CUDA compiler built this program";
  const auto backend = world.backend(on_gpus ? ddp::Memory::device : ddp::Memory::host);
  const auto line =
      fmt::format("training on {} with {} ({}){}", on_gpus ? "GPUs" : "the CPU", ddp::count_of(world.size(), "rank"),
                  to_string(backend), on_gpus ? "" : ", as " + why_not);
  if (world.rank() == 0) std::puts(line.c_str());
  return on_gpus ? Place::device : Place::host;
}

/// All that training needs in order to go on exactly where it was.
std::map<std::string, ddp::Buffer> state_of(Network& network, std::array<int, 1>& epochs_done) {
  auto& [hidden, output] = network.layers;
  return {{"epochs", epochs_done},
          {"hidden.weights", hidden.weights.span()},
          {"hidden.velocity", hidden.velocity.span()},
          {"output.weights", output.weights.span()},
          {"output.velocity", output.velocity.span()}};
}

std::map<std::string, double> merge_scores(ddp::Group& world, Network& network) {
  ddp::Metrics metrics;
  for (const Score& score : network.scores()) {
    metrics.mean("loss", score.loss);
    metrics.mean("accuracy", 100 * score.correct);
  }
  return metrics.merge(world);
}

void train_epoch(const ddp::Group& world, Network& network, ddp::GradientBuckets& buckets, int epoch) {
  const auto samples = ddp::Sampler(kTrainingSamples, world).training(epoch);
  const int count = static_cast<int>(samples.size());
  const int batch = (kBatch + world.size() - 1) / world.size();
  network.choose_samples(samples);
  for (int first = 0; first < count; first += batch) {
    network.forward(first, std::min(batch, count - first));
    network.backward([&](int layer) { buckets.ready(layer); });
    buckets.finish();
    network.update(0.2F / (1 + 0.1F * static_cast<float>(epoch)));
  }
}

double test_accuracy(ddp::Group& world, Network& network, const Digits& digits) {
  auto samples = ddp::Sampler(digits.labels.size() - kTrainingSamples, world).evaluation();
  for (auto& sample : samples) sample += kTrainingSamples;
  network.choose_samples(samples);
  network.forward(0, static_cast<int>(samples.size()));
  return merge_scores(world, network).at("accuracy");
}

void run(const Flags& flags) {
  auto world = ddp::init();
  const bool prints = world.rank() == 0;

  const Digits digits = load_digits();
  Network network(choose_place(world), digits, std::mt19937(world.rank()));
  auto& [hidden, output] = network.layers;
  ddp::broadcast_parameters(world, {hidden.weights.span(), output.weights.span()});
  // The layers are tiny, so buckets must be too if the output's is to travel while the hidden layer's is computed.
  ddp::GradientBuckets buckets(world, {hidden.gradient.span(), output.gradient.span()}, 4096);

  std::array epochs_done{0};
  const auto state = state_of(network, epochs_done);
  const auto file = flags.checkpoint_folder.value_or("") / "train.ckpt";
  if (const auto saved = flags.checkpoint_folder ? ddp::Checkpoint::load(world, file) : std::nullopt) {
    for (const auto& [name, buffer] : state) saved->get(name, buffer);
    if (prints) std::printf("resumed after epoch %d from %s\n", epochs_done[0], file.c_str());
  }

  for (int& epoch = epochs_done[0]; epoch < flags.epochs;) {
    train_epoch(world, network, buckets, ++epoch);
    const auto merged = merge_scores(world, network);
    ddp::report(epoch, merged);
    if (flags.checkpoint_folder) {
      ddp::Checkpoint checkpoint;
      for (const auto& [name, buffer] : state) checkpoint.put(name, buffer);
      checkpoint.save(world, file);
    }
    if (prints) std::printf("epoch %d  loss %.4f  accuracy %.1f%%\n", epoch, merged.at("loss"), merged.at("accuracy"));
  }

  const double accuracy = test_accuracy(world, network, digits);
  if (prints) std::printf("test accuracy: %.1f%%\n", accuracy);
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // A launcher's pipe would otherwise hold the lines back.
  try {
    train::run(train::parse_flags(argc, argv));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
