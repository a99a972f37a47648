#include "gpu/discovery/binding.hpp"

namespace ddp::gpu {

WorkerGpu bind_worker(BindMode mode, const std::vector<Gpu>& job_gpus, std::size_t position) {
  if (mode == BindMode::none) return {};
  const auto& [own, device] = job_gpus.at(position);
  if (mode == BindMode::single) return {own, 0, own, device};
  return {join_entries(job_gpus), position, own, device};
}

std::string to_string(BindMode mode) {
  return mode == BindMode::single ? "single" : mode == BindMode::all ? "all" : "none";
}

}  // namespace ddp::gpu
