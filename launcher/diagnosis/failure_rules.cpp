#include "launcher/diagnosis/failure_rules.hpp"

#include <algorithm>
#include <array>
#include <csignal>

namespace ddp::launcher {
namespace {

using Match = std::optional<Finding>;
using Signs = std::initializer_list<std::string_view>;

constexpr std::size_t kMostCauses = 2;
constexpr std::size_t kLongestQuote = 120;
constexpr std::uint64_t kSmallSharedMemory = std::uint64_t{1} << 30;

/// The last line of the worker's error that has one of these, in any case. Empty if there is none.
std::string line_with(const protocol::WorkerFailure& failure, Signs signs) {
  const auto lines = split(failure.error, '\n');
  const auto found = std::find_if(lines.rbegin(), lines.rend(), [&](const std::string& line) {
    return std::ranges::any_of(signs, [text = to_lower(line)](std::string_view sign) { return contains(text, sign); });
  });
  return found == lines.rend() ? "" : std::string(trim(*found));
}

/// The first of these that the error has, as evidence. Empty if it has none.
std::string says(const Evidence& seen, Signs signs) {
  for (const auto sign : signs) {
    const auto line = line_with(seen.failure, {sign});
    if (!line.empty()) return fmt::format("its error says \"{}\"", line.substr(to_lower(line).find(sign), sign.size()));
  }
  return {};
}

std::string text_after(std::string_view text, std::string_view start, std::string_view ends) {
  const auto position = text.find(start);
  if (position == std::string_view::npos) return {};
  text.remove_prefix(position + start.size());
  return std::string(text.substr(0, std::min(text.find_first_of(ends), kLongestQuote)));
}

bool died_of(const Evidence& seen, int signal) { return seen.failure.status.shell_status() == 128 + signal; }

bool is_its_gpu(const Evidence& seen, unsigned index) { return !seen.gpu.device || seen.gpu.device->index == index; }

std::string binding(const Evidence& seen) {
  const auto visible =
      seen.gpu.visible_devices ? seen.gpu.visible_devices : seen.environment.get("CUDA_VISIBLE_DEVICES");
  return fmt::format("it has LOCAL_RANK={} and {}", seen.spec.gpus.virtual_local_rank ? 0 : seen.failure.local_rank,
                     visible ? "CUDA_VISIBLE_DEVICES=" + *visible
                             : fmt::format("sees {}", count_of(std::ssize(seen.plan.gpus), "GPU")));
}

/// Faults of the program, which leave the GPU fit for use.
bool is_programs_xid(std::uint64_t code) {
  return std::ranges::count(std::array{13U, 31U, 43U, 45U, 68U, 109U}, code) != 0;
}

Match gpu_lost(const Evidence& seen) {
  for (const auto& [index, usage] : seen.gpus.at_end) {
    if (usage.lost.empty() || !is_its_gpu(seen, index)) continue;
    return Finding{"gpu_lost", fmt::format("GPU {} is lost", index), fmt::format("NVML says \"{}\"", usage.lost),
                   "take the node out of service; it needs a GPU reset or a reboot"};
  }
  return std::nullopt;
}

Match gpu_memory_errors(const Evidence& seen) {
  constexpr std::string_view kRemedy = "have the GPU reset, and checked with `nvidia-smi -q -d ECC,ROW_REMAPPER`";
  for (const auto& [index, usage] : seen.gpus.at_end) {
    const auto before = seen.gpus.at_start.find(index);
    if (!is_its_gpu(seen, index) || before == seen.gpus.at_start.end()) continue;
    if (usage.uncorrected_errors <= before->second.uncorrected_errors) continue;
    return Finding{"gpu_ecc", fmt::format("the memory of GPU {} is faulty", index),
                   fmt::format("its count of uncorrected ECC errors rose from {} to {}",
                               before->second.uncorrected_errors, usage.uncorrected_errors),
                   std::string(kRemedy)};
  }
  const auto sign = says(seen, {"uncorrectable ecc error"});
  return sign.empty() ? Match() : Finding{"gpu_ecc", "a GPU's memory is faulty", sign, std::string(kRemedy)};
}

Match gpu_event(const Evidence& seen) {
  auto events = seen.gpus.xids;

  std::erase_if(events, [&](const gpu::Xid& xid) { return !is_its_gpu(seen, xid.gpu) || xid.code == kXidOfAKill; });
  if (events.empty()) return std::nullopt;
  const auto [index, code] =
      *std::ranges::min_element(events, {}, [](const gpu::Xid& xid) { return is_programs_xid(xid.code); });
  const auto evidence = fmt::format("the driver reported {} on GPU {}", describe_xid(code), index);
  if (!is_programs_xid(code)) {
    return Finding{"gpu_xid", fmt::format("a fault of GPU {} or its driver", index), evidence,
                   "see `dmesg` for the Xid, and keep jobs off this node until it is checked", true};
  }
  return Finding{"gpu_xid", "a bug in a CUDA kernel, such as an index out of range", evidence,
                 "run with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer", true};
}

Match out_of_memory(const Evidence& seen) {
  const auto& memory = seen.memory;
  const bool killed = died_of(seen, SIGKILL) || !line_with(seen.failure, {"is killed by signal: killed"}).empty();
  const bool in_cgroup = memory.cgroup_kills > 0;
  if (!in_cgroup && (!killed || memory.machine_kills <= 0)) return std::nullopt;
  // A helper's death explains an error of the rank's own only if nothing else does.
  if (!killed && line_with(seen.failure, {"exited unexpectedly", "brokenprocesspool"}).empty()) return std::nullopt;
  return Finding{
      "out_of_memory", "the kernel killed a process for lack of memory (the host's, not the GPU's)",
      in_cgroup
          ? fmt::format("oom_kill rose by {} in {}{}", memory.cgroup_kills, memory.cgroup_file,
                        memory.limit ? ", and the limit is " + format_bytes(*memory.limit) : "")
          : fmt::format("oom_kill rose by {} in /proc/vmstat, which counts the whole machine", memory.machine_kills),
      "ask for more memory (srun --mem, or the container's limit), or use fewer DataLoader workers", !in_cgroup};
}

Match shared_memory_full(const Evidence& seen) {
  const auto& memory = seen.memory;
  const auto line =
      to_lower(line_with(seen.failure, {"bus error", "no space left on device", "insufficient shared memory",
                                        "unable to allocate shared memory"}));
  const bool names_it = contains(line, "shared memory") || contains(line, "/torch_") || contains(line, "/dev/shm");
  if (memory.shm_size == 0 || !(died_of(seen, SIGBUS) || contains(line, "bus error") || names_it)) return std::nullopt;
  const bool full = memory.shm_free <= memory.shm_size / 20;
  // Files that had no name are freed with the process, so a small one may have been full a moment ago.
  if (!full && !names_it && memory.shm_size > kSmallSharedMemory) return std::nullopt;
  return Finding{"shm_full", "/dev/shm ran out of space",
                 fmt::format("it holds {}, of which {} was free after the exit", format_bytes(memory.shm_size),
                             format_bytes(memory.shm_free)),
                 "enlarge it (docker --shm-size, or a Memory emptyDir in Kubernetes), or use fewer DataLoader workers",
                 !full};
}

Match gpu_out_of_memory(const Evidence& seen) {
  auto sign = says(seen, {"cuda out of memory", "cuda error: out of memory", "cudaerrormemoryallocation",
                          "cublas_status_alloc_failed"});
  if (sign.empty()) return std::nullopt;
  std::string remedy = "lower the batch size, or try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  for (const auto& [index, usage] : seen.gpus.at_end) {
    if (!is_its_gpu(seen, index) || usage.holders.empty()) continue;
    const auto [pid, bytes] =
        *std::ranges::max_element(usage.holders, {}, [](const auto& holder) { return holder.second; });
    sign += fmt::format("; pid {}, which is not of this job, holds {} on GPU {}", pid, format_bytes(bytes), index);
    remedy = "end that process, or choose other GPUs with --gpus";
    break;
  }
  return Finding{"gpu_out_of_memory", "the GPU's memory ran out", sign, remedy};
}

Match invalid_ordinal(const Evidence& seen) {
  if (line_with(seen.failure, {"invalid device ordinal", "cudaerrorinvaliddevice"}).empty()) return std::nullopt;
  const bool sees_one =
      seen.gpu.visible_devices && !contains(*seen.gpu.visible_devices, ",") && seen.plan.local_world_size > 1;
  const bool too_many = !seen.gpu.ordinal && seen.failure.local_rank >= std::ssize(seen.plan.gpus);
  return Finding{"invalid_device_ordinal",
                 sees_one
                     ? "the program asks for a GPU by its local rank, but under --gpu-bind single it sees only its own"
                 : too_many ? "there are more workers than GPUs"
                            : "the program asks for a GPU that it does not see",
                 binding(seen),
                 sees_one   ? "use --gpu-bind all, or take the ordinal from DDP_DEVICE"
                 : too_many ? "use --nproc-per-node gpu"
                            : "choose the GPU by LOCAL_RANK or DDP_DEVICE, not by RANK or a fixed number",
                 sees_one};
}

Match duplicate_gpu(const Evidence& seen) {
  const auto sign = says(seen, {"duplicate gpu detected", "share the gpu at"});
  if (sign.empty()) return std::nullopt;
  const bool too_many = seen.plan.local_world_size > std::ssize(seen.plan.gpus);
  return Finding{
      "duplicate_gpu", "two ranks use the same GPU, which NCCL does not allow",
      fmt::format("{}; {}", sign, binding(seen)),
      too_many ? "use --nproc-per-node gpu"
               : "call torch.cuda.set_device(int(os.environ[\"LOCAL_RANK\"])) first, or use --virtual-local-rank"};
}

Match group_initialised_twice(const Evidence& seen) {
  const auto sign = says(seen, {"initialize the default process group twice"});
  if (sign.empty()) return std::nullopt;
  return Finding{"group_twice", "init_process_group ran twice, perhaps once in a framework", sign,
                 "call it only `if not torch.distributed.is_initialized()`"};
}

Match group_never_initialised(const Evidence& seen) {
  const auto sign =
      says(seen, {"default process group has not been initialized", "default process group is not initialized"});
  if (sign.empty()) return std::nullopt;
  return Finding{"group_never", "the script uses torch.distributed outside a process group", sign,
                 "call torch.distributed.init_process_group() first, and destroy_process_group() last"};
}

/// Processes with the same rank fail in whichever way their race ends.
Match own_workers(const Evidence& seen) {
  if (!contains(seen.stderr_tail, "torch.multiprocessing.spawn.ProcessRaisedException")) return std::nullopt;
  const auto sign = says(seen, {"address already in use", "duplicate gpu detected", "connectfullmesh",
                                "distnetworkerror", "diststoreerror"});
  if (sign.empty() && !seen.failure.blames_peer) return std::nullopt;
  auto evidence = fmt::format("it called torch.multiprocessing.spawn, and {}", sign.empty() ? "lost a peer" : sign);
  if (seen.plan.local_world_size > 1) return spawned_by_each_worker(seen.plan.local_world_size, std::move(evidence));
  if (seen.spec.rules.max_nodes == 1) return std::nullopt;
  return Finding{
      "own_rank", "the processes that the script starts take the same ranks on every node", std::move(evidence),
      fmt::format("{}; if it does, look for uneven data, or run `ddplaunch doctor`", kCountAcrossNodes), true};
}

const Signs kAddressInUse = {"address already in use", "eaddrinuse"};

Match address_in_use(const Evidence& seen) {
  auto sign = says(seen, kAddressInUse);
  if (sign.empty()) return std::nullopt;
  if (const auto port = busy_port(seen.failure))
    sign += fmt::format("; port {} is held by {}", *port, seen.port_holder);
  return Finding{"address_in_use",
                 "the program listens on a port that is taken, perhaps by the launcher's store or another rank", sign,
                 "join with init_process_group() and no store of your own; give any other server a port for each rank"};
}

Match missing_module(const Evidence& seen) {
  const auto line = line_with(seen.failure, {"no module named"});
  if (line.empty() || contains(line, "import ")) return std::nullopt;
  auto name = text_after(line, "o module named ", ";");
  std::erase(name, '\'');
  const auto& program = seen.spec.program;
  const bool known = program.is_python();
  return Finding{
      "missing_module",
      fmt::format("{} lacks the module {}",
                  known ? program.executable : fmt::format("the Python that {} runs", program.name), name),
      says(seen, {"no module named"}),
      known ? "activate the right environment, name its Python in PYTHON_EXEC, or install the module for this one"
            : "activate the right environment there, or install the module"};
}

Match ascii_locale(const Evidence& seen) {
  const auto sign = says(seen, {"'ascii' codec can't decode", "'ascii' codec can't encode"});
  if (sign.empty()) return std::nullopt;
  std::string locale = "no locale variable is set";
  for (const char* name : {"LANG", "LC_CTYPE", "LC_ALL"}) {
    if (const auto value = seen.environment.non_empty(name)) locale = fmt::format("{}={}", name, *value);
  }
  if (contains(to_lower(locale), "utf")) locale += ", which may not be installed";
  return Finding{"ascii_locale", "the locale makes Python read text as ASCII", fmt::format("{}; {}", sign, locale),
                 "set LC_ALL=C.UTF-8 or PYTHONUTF8=1, or pass encoding=\"utf-8\" to open()", true};
}

/// Gloo's threads drop their last tensors a moment after a collective returns, and that needs the interpreter.
Match abort_at_exit(const Evidence& seen) {
  const auto sign = says(seen, {"terminate called without an active exception"});
  if (sign.empty() || seen.failure.status.signal != SIGABRT || !seen.spec.program.is_python()) return std::nullopt;
  return Finding{"abort_at_exit", "a native thread was still running when Python exited", sign,
                 "end the script with torch.distributed.barrier() and destroy_process_group()", true};
}

constexpr std::array kRules = {
    gpu_lost,
    gpu_memory_errors,
    gpu_event,
    out_of_memory,
    shared_memory_full,
    gpu_out_of_memory,
    invalid_ordinal,
    own_workers,
    duplicate_gpu,
    group_initialised_twice,
    group_never_initialised,
    address_in_use,
    missing_module,
    ascii_locale,
    abort_at_exit,
};

}  // namespace

std::optional<std::uint16_t> busy_port(const protocol::WorkerFailure& failure) {
  return parse_integer<std::uint16_t>(text_after(line_with(failure, kAddressInUse), "port: ", ", "));
}

std::vector<Finding> diagnose(const Evidence& evidence) {
  std::vector<Finding> findings;
  for (const auto rule : kRules) {
    if (auto finding = findings.size() < kMostCauses ? rule(evidence) : std::nullopt)
      findings.push_back(std::move(*finding));
  }
  return findings;
}

std::string describe_xid(std::uint64_t code) {
  constexpr auto kMeanings = std::to_array<std::pair<std::uint64_t, std::string_view>>({
      {13, "an exception in a kernel"},
      {31, "an illegal memory access"},
      {43, "a fault in a program"},
      {48, "an uncorrectable memory error"},
      {63, "a memory row was retired"},
      {64, "a memory row could not be retired"},
      {74, "an NVLink error"},
      {79, "it has fallen off the bus"},
      {94, "a contained memory error"},
      {95, "an uncontained memory error"},
      {119, "its firmware does not answer"},
  });
  const auto* known = std::ranges::find_if(kMeanings, [&](const auto& entry) { return entry.first == code; });
  return fmt::format("Xid {}{}", code, known == kMeanings.end() ? "" : fmt::format(" ({})", known->second));
}

Finding did_nothing(const Program& program, Duration lasted) {
  return {"did_nothing", fmt::format("{} may have run nothing", program.name),
          fmt::format("it exited with status 0 after {}, printed nothing and never connected to the store",
                      format_duration(lasted)),
          "check that it calls its main function under `if __name__ == \"__main__\":`", true};
}

}  // namespace ddp::launcher
