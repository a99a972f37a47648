#include <sys/resource.h>

#include <filesystem>

#include "base/net/resolve.hpp"
#include "base/text.hpp"
#include "launcher/diagnosis/memory.hpp"
#include "launcher/doctor/check.hpp"
#include "launcher/plan/interfaces.hpp"

namespace ddp::launcher {
namespace {

using Level = Check::Level;

constexpr std::uint64_t kLeastSharedMemory = std::uint64_t{1} << 30;
constexpr rlim_t kLeastDescriptors = 4096;
constexpr rlim_t kLeastProcesses = 4096;
constexpr std::size_t kMostInterfaces = 12;
constexpr Duration kLookupTimeout = 5s;

Check check_name() {
  const auto name = net::host_name();
  const auto addresses = net::resolve(name, Clock::now() + kLookupTimeout).addresses;
  const auto fix = fmt::format(
      "map {} to this node's address in /etc/hosts or DNS; ddplaunch works around it, but other tools may not", name);
  if (addresses.empty()) return {Level::warning, "Name", fmt::format("{} does not resolve", name), fix};
  const auto text = fmt::format("{} resolves to {}", name, addresses.front().host());
  if (addresses.front().is_loopback()) return {Level::warning, "Name", text + ", which other nodes cannot reach", fix};
  if (!net::is_local(addresses.front()))
    return {Level::warning, "Name", text + ", which is not an address of this node", fix};
  return {Level::ok, "Name", text};
}

rlim_t limit_on(int resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  return limit.rlim_cur;
}

Check check_limit(std::string_view what, rlim_t limit, rlim_t least, std::string_view option) {
  const auto text = fmt::format("{}: {}", what, limit == RLIM_INFINITY ? "unlimited" : std::to_string(limit));
  if (limit >= least) return {Level::ok, "Limits", text};
  return {Level::warning, "Limits", text + ", which may be too few",
          fmt::format("run `ulimit {} {}` first, or raise it in limits.conf or for the container", option,
                      least == RLIM_INFINITY ? "unlimited" : std::to_string(16 * least))};
}

}  // namespace

Checks check_network(const Environment& environment) {
  const auto facts = read_network_facts(environment);
  std::vector<std::string> names;
  for (const auto& [interface, address] : facts.interfaces) {
    if (!address.is_loopback() && !address.is_link_local() && names.size() < kMostInterfaces)
      names.push_back(fmt::format("{} {}", interface, address.host()));
  }
  Checks checks = {check_name(), {Level::ok, "Interfaces", join(names, ", ")}};
  if (names.empty())
    checks.back() = {Level::warning, "Interfaces", "only loopback is up, so jobs cannot span nodes",
                     "bring up a network, or give the container one"};
  for (const auto& [library, variable, interface] : interfaces_in_use(facts, environment)) {
    const auto chosen = environment.non_empty(variable);
    if (interface.empty()) {
      checks.push_back({Level::problem, library + " network",
                        fmt::format("{}={} matches no interface that is up", variable, chosen.value_or("")),
                        "unset it, or name one of this node's"});
    } else {
      checks.push_back(
          {Level::ok, library + " network",
           fmt::format("{}{}", interface, chosen ? ", by " + variable : ", unless other nodes cannot reach that")});
    }
  }
  return checks;
}

Checks check_resources() {
  const auto memory = read_memory_evidence();
  const auto shm = fmt::format("{} free of {}", format_bytes(memory.shm_free), format_bytes(memory.shm_size));
  Checks checks = {{Level::ok, "/dev/shm", shm}};
  if (memory.shm_free < kLeastSharedMemory) {
    checks.back() = {Level::warning, "/dev/shm", shm + ", too little for NCCL and most DataLoaders",
                     memory.shm_size < kLeastSharedMemory
                         ? "enlarge it: docker --shm-size, or a Memory emptyDir in Kubernetes"
                         : "remove what earlier jobs have left in it"};
  }
  checks.push_back(check_limit("open files", limit_on(RLIMIT_NOFILE), kLeastDescriptors, "-n"));
  checks.push_back(check_limit("processes and threads", limit_on(RLIMIT_NPROC), kLeastProcesses, "-u"));
  if (std::error_code absent; !std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent) {
    checks.push_back(
        check_limit("bytes of locked memory, for InfiniBand", limit_on(RLIMIT_MEMLOCK), RLIM_INFINITY, "-l"));
  }
  if (memory.limit)
    checks.push_back({Level::ok, "Limits", fmt::format("memory: {}, by the cgroup", format_bytes(*memory.limit))});
  return checks;
}

}  // namespace ddp::launcher
