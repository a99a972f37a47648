#include "launcher/diagnosis/memory.hpp"

#include <sys/statvfs.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/plan/resources.hpp"

namespace ddp::launcher {
namespace {

constexpr std::uint64_t kNoLimit = std::uint64_t{1} << 62;  // Version 1 has a huge number for none.

std::optional<long long> kills_in(const std::string& file) {
  return parse_integer<long long>(value_after(read_file(file), "oom_kill "));
}

struct statvfs shared_memory() {
  struct statvfs shm{};
  ::statvfs("/dev/shm", &shm);
  return shm;
}

std::uint64_t free_bytes(const struct statvfs& shm) { return shm.f_bavail * shm.f_frsize; }

}  // namespace

std::uint64_t free_shared_memory() { return free_bytes(shared_memory()); }

MemoryEvidence read_memory_evidence() {
  MemoryEvidence seen{.machine_kills = kills_in("/proc/vmstat").value_or(0)};
  for (const auto& folder : own_cgroups("memory")) {
    for (const char* name : {"/memory.events", "/memory.oom_control"}) {
      const auto kills = seen.cgroup_file.empty() ? kills_in(folder + name) : std::nullopt;
      if (!kills) continue;
      seen.cgroup_kills = *kills;
      seen.cgroup_file = folder + name;
    }
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
      const auto limit = parse_integer<std::uint64_t>(trim(read_file(folder + name)));
      if (limit && *limit < seen.limit.value_or(kNoLimit)) seen.limit = limit;
    }
  }
  const auto shm = shared_memory();
  seen.shm_size = shm.f_blocks * shm.f_frsize;
  seen.shm_free = free_bytes(shm);
  return seen;
}

MemoryEvidence memory_evidence_since(const MemoryEvidence& earlier) {
  auto seen = read_memory_evidence();
  if (seen.cgroup_file == earlier.cgroup_file) seen.cgroup_kills -= earlier.cgroup_kills;
  // Where our own cgroup keeps count, a kill elsewhere on the machine was not ours.
  seen.machine_kills = seen.cgroup_file.empty() ? seen.machine_kills - earlier.machine_kills : 0;
  return seen;
}

}  // namespace ddp::launcher
