#include "gpu/discovery/numa.hpp"

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>

#include "base/text.hpp"

namespace ddp::gpu {
namespace {

int leading_number(const std::string& text) { return static_cast<int>(std::strtol(text.c_str(), nullptr, 10)); }

[[noreturn]] void fail(const std::string& why) { throw BindingError("--numa-binding: " + why); }

/// Reads the kernel's "0-3,8,10-11".
std::set<int> parse_list(const std::string& text) {
  std::set<int> numbers;
  std::istringstream stream(text);
  for (int first = 0; stream >> first; stream.ignore()) {
    int last = first;
    if (stream.peek() == '-') stream.ignore() >> last;
    for (int number = first; number <= last; ++number) numbers.insert(number);
  }
  return numbers;
}

class Topology {
 public:
  Topology(std::string sysfs, CpuSet allowed) : sysfs_(std::move(sysfs)), allowed_(std::move(allowed)) {}

  int node_of(const Gpu& gpu) const {
    if (!gpu.device || gpu.device->pci_address.empty()) {
      fail("cannot tell which PCI device GPU " + gpu.entry +
           " is. It needs the NVIDIA driver and, among unlike GPUs, CUDA_DEVICE_ORDER=PCI_BUS_ID or UUIDs");
    }
    // A machine with one node says -1.
    return std::max(leading_number(require("bus/pci/devices/" + gpu.device->pci_address + "/numa_node")), 0);
  }

  CpuSet cpus_of(int node) const {
    auto cpus = parse_list(require(fmt::format("devices/system/node/node{}/cpulist", node)));
    std::erase_if(cpus, [this](int cpu) { return !allowed_.contains(cpu); });
    return cpus;
  }

  CpuSet cpus_on_socket_of(int cpu) const {
    const auto socket_of = [this](int other) { return require(cpu_file(other, "topology/physical_package_id")); };
    const auto socket = socket_of(cpu);
    auto cpus = allowed_;
    std::erase_if(cpus, [&](int other) { return socket_of(other) != socket; });
    return cpus;
  }

  std::string core_of(int cpu) const { return require(cpu_file(cpu, "topology/thread_siblings_list")); }

  std::string last_cache_of(int cpu) const {
    std::string sharers;
    int deepest = 0;
    for (int index = 0;; ++index) {
      const auto folder = cpu_file(cpu, fmt::format("cache/index{}/", index));
      const auto level = read(folder + "level");
      if (!level) return sharers;
      if (read(folder + "type") == "Instruction" || leading_number(*level) <= deepest) continue;
      deepest = leading_number(*level);
      sharers = require(folder + "shared_cpu_list");
    }
  }

 private:
  static std::string cpu_file(int cpu, const std::string& name) {
    return fmt::format("devices/system/cpu/cpu{}/{}", cpu, name);
  }

  std::optional<std::string> read(const std::string& path) const {
    std::string line;
    return std::getline(std::ifstream(sysfs_ + "/" + path), line) ? std::optional(line) : std::nullopt;
  }

  std::string require(const std::string& path) const {
    const auto line = read(path);
    if (!line) fail("cannot read " + sysfs_ + "/" + path + "; leave the flag out on this machine");
    return *line;
  }

  std::string sysfs_;
  CpuSet allowed_;
};

/// Groups of CPUs with the same key, by their lowest CPU.
std::vector<CpuSet> group_by(const CpuSet& cpus, const std::function<std::string(int)>& key_of) {
  std::map<std::string, std::size_t> places;
  std::vector<CpuSet> groups;
  for (const int cpu : cpus) {
    const auto [place, is_new] = places.emplace(key_of(cpu), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].insert(cpu);
  }
  return groups;
}

CpuSet even_share(const std::vector<CpuSet>& cores, std::size_t share, std::size_t shares) {
  if (cores.size() < shares) {
    fail("exclusive needs a core for each of a NUMA node's " + std::to_string(shares) + " GPUs, but only " +
         std::to_string(cores.size()) + " may be used; try node");
  }
  const auto start_of = [&](std::size_t index) {
    return index * (cores.size() / shares) + std::min(index, cores.size() % shares);
  };
  CpuSet cpus;
  for (auto core = start_of(share); core < start_of(share + 1); ++core)
    cpus.insert(cores[core].begin(), cores[core].end());
  return cpus;
}

}  // namespace

CpuSet cpus_near_gpu(NumaMode mode, const std::vector<Gpu>& gpus, std::size_t position, const CpuSet& allowed,
                     const std::string& sysfs) {
  const Topology topology(sysfs, allowed);
  const int node = topology.node_of(gpus.at(position));
  auto cpus = topology.cpus_of(node);
  if (cpus.empty()) {
    fail("GPU " + gpus[position].entry + " is on NUMA node " + std::to_string(node) +
         ", none of whose CPUs this job may use; ask for more CPUs or leave the flag out");
  }
  if (mode == NumaMode::node) return cpus;
  if (mode == NumaMode::socket) return topology.cpus_on_socket_of(*cpus.begin());

  const auto neighbours_among_first = [&](std::size_t count) {
    return static_cast<std::size_t>(std::count_if(gpus.begin(), gpus.begin() + static_cast<std::ptrdiff_t>(count),
                                                  [&](const Gpu& gpu) { return topology.node_of(gpu) == node; }));
  };
  const auto share = neighbours_among_first(position);
  if (mode == NumaMode::exclusive) {
    return even_share(group_by(cpus, [&](int cpu) { return topology.core_of(cpu); }), share,
                      neighbours_among_first(gpus.size()));
  }
  auto complexes = group_by(cpus, [&](int cpu) { return topology.last_cache_of(cpu); });
  std::ranges::stable_sort(complexes, std::greater{}, [](const CpuSet& complex) { return complex.size(); });
  return complexes[share % complexes.size()];
}

}  // namespace ddp::gpu
