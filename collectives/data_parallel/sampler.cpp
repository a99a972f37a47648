#include <numeric>
#include <random>

#include "base/text.hpp"
#include "ddp/data_parallel.hpp"

namespace ddp {

Sampler::Sampler(std::size_t samples, int rank, int size, std::uint64_t seed)
    : samples_(samples), rank_(static_cast<std::size_t>(rank)), size_(static_cast<std::size_t>(size)), seed_(seed) {
  if (rank < 0 || rank >= size)
    throw UsageError(fmt::format("Sampler: there is no rank {} in a group of {}", rank, size));
}

std::vector<std::size_t> Sampler::training(std::uint64_t epoch) const {
  // The standard fixes this engine's output but not std::shuffle's, and ranks may have different standard libraries.
  std::seed_seq seeds{seed_, seed_ >> 32, epoch, epoch >> 32};
  std::mt19937_64 random(seeds);
  std::vector<std::size_t> order(samples_);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = samples_; left > 1; --left) std::swap(order[left - 1], order[random() % left]);

  // Dealt in turn, so a step over all ranks sees the same samples at any world size that divides its batch.
  std::vector<std::size_t> share((samples_ + size_ - 1) / size_);
  for (std::size_t turn = 0; turn < share.size(); ++turn) share[turn] = order[(turn * size_ + rank_) % samples_];
  return share;
}

std::vector<std::size_t> Sampler::evaluation() const {
  std::vector<std::size_t> share;
  for (std::size_t index = rank_; index < samples_; index += size_) share.push_back(index);
  return share;
}

}  // namespace ddp
