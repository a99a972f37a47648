#include "launcher/plan/resources.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ddp::launcher {
namespace {

std::optional<int> quota_in(const std::string& folder) {
  long long quota = 0;
  long long period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

gpu::CpuSet allowed_cpus() {
  std::array<cpu_set_t, 8> mask{};  // Room for 8,192 CPUs, the kernel's largest setting.
  ::sched_getaffinity(0, sizeof mask, mask.data());
  gpu::CpuSet cpus;
  for (std::size_t cpu = 0; cpu < mask.size() * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(static_cast<int>(cpu));
  }
  return cpus;
}

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> tightest;
  for (const auto& folder : own_cgroups("cpu", root)) {
    if (const auto quota = quota_in(folder)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

std::vector<std::string> own_cgroups(const std::string& controller, const std::string& root) {
  std::vector<std::string> folders;
  for (const auto& line : split(read_file(root + "/proc/self/cgroup"), '\n')) {  // "<id>:<controllers>:<path>"
    const auto fields = split(line, ':');
    if (fields.size() < 3) continue;
    const auto& controllers = fields[1];
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), controller) == 0) continue;
    const auto mount = fmt::format("{}/sys/fs/cgroup{}", root, controllers.empty() ? "" : '/' + controller);
    auto path = line.substr(fields[0].size() + controllers.size() + 2);
    for (path = path == "/" ? "" : path;; path.erase(path.rfind('/'))) {
      folders.push_back(mount + path);
      if (!contains(path, "/")) break;
    }
  }
  return folders;
}

}  // namespace ddp::launcher
