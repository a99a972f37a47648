#include "launcher/diagnosis/failure_rules.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "launcher/diagnosis/collective_timeout.hpp"
#include "launcher/diagnosis/gpu_rules.hpp"
#include "launcher/diagnosis/sizes.hpp"
#include "launcher/diagnosis/stderr_tail.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostCauses = 2;
constexpr std::uint64_t kSmallSharedMemory = std::uint64_t{1} << 30;

bool died_of(const Evidence& seen, int signal) { return seen.failure.status.shell_status() == 128 + signal; }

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
  const bool names_it = names_shared_memory(line);
  if (memory.shm_size == 0 || !(died_of(seen, SIGBUS) || contains(line, "bus error") || names_it)) return std::nullopt;
  const bool full = memory.shm_free <= memory.shm_size / 20;
  // Files that had no name are freed with the process, so a small one may have been full a moment ago.
  if (!full && !names_it && memory.shm_size > kSmallSharedMemory) return std::nullopt;
  return shared_memory_ran_out(fmt::format("it holds {}, of which {} was free after the exit",
                                           format_bytes(memory.shm_size), format_bytes(memory.shm_free)),
                               !full);
}

const Signs kOverQuota = {"disk quota exceeded"};
const Signs kNoSpace = {"no space left on device"};
/// torch.save does not pass on why a write has failed.
const Signs kSaveFailed = {"file write failed", "unexpected pos"};

Match disk_full(const Evidence& seen) {
  if (const auto sign = says(seen, kOverQuota); !sign.empty()) {
    return Finding{"disk_quota", "your quota of space or files is used up", sign,
                   "remove old checkpoints and caches, or write to another file system; see `quota` or `lfs quota`"};
  }
  if (!may_be_full_disk(seen.failure) || names_shared_memory(line_with(seen.failure, kNoSpace))) return std::nullopt;
  const auto certain = says(seen, kNoSpace);
  const bool is_guess = certain.empty() && seen.full_disks.empty();
  return Finding{"disk_full",
                 is_guess ? "a full file system or quota kept torch.save from writing" : "a file system is full",
                 fmt::format("{}{}{}", certain.empty() ? says(seen, kSaveFailed) : certain,
                             seen.full_disks.empty() ? "" : ", and ", seen.full_disks),
                 "free some space, or keep fewer checkpoints; the file that was being written is incomplete", is_guess};
}

Match different_sizes(const Evidence& seen) {
  if (got_too_much(seen.failure.error)) return seen.from_poll.value_or(explain_different_sizes(seen.failure.rank, {}));
  const auto sign =
      says(seen, {"appears not to match sizes of the same param", "ddp expects same model across all ranks"});
  if (sign.empty()) return std::nullopt;
  return Finding{"different_models",
                 seen.failure.rank == 0 ? "the ranks have built different models"
                                        : fmt::format("rank {} has built another model than rank 0", seen.failure.rank),
                 sign, "look for a size, such as a vocabulary's, that depends on the rank's own data"};
}

Match launcher_within(const Evidence& seen) {
  const bool is_one_of_many = seen.plan.local_world_size > 1;
  const auto sign = says(seen, {"address already in use", "eaddrinuse"});
  if (!is_one_of_many || sign.empty() || !contains(seen.stderr_tail, "/torch/distributed/launcher/api.py"))
    return std::nullopt;
  return nested_launcher(fmt::format("torchrun is in its traceback, and {}", sign));
}

const char* crash_remedy(int signal) {
  if (signal == SIGILL) return "a library may be built for another CPU; install one that fits this node";
  if (signal == SIGBUS) return "look for a mapped file, such as a dataset or a library, that was changed or cut short";
  return "check that its extension was built for this PyTorch, or run the rank under gdb";
}

Match native_crash(const Evidence& seen) {
  const int signal = seen.failure.status.shell_status() - 128;
  if (signal != SIGSEGV && signal != SIGBUS && signal != SIGILL && signal != SIGFPE) return std::nullopt;
  const auto stack = crash_stack(seen.stderr_tail);
  const auto is_top_level = [](const Frame& frame) {
    return frame.function == "<module>" || frame.function == "_bootstrap";
  };
  const bool has_ended = seen.python_end.ran_exit_handlers && seen.python_end.pid == seen.failure.pid;
  if (!stack && !has_ended) return std::nullopt;
  const Frame* own = stack ? own_frame(*stack) : nullptr;
  const auto where = own == nullptr ? "" : fmt::format(", called from {}", own->brief());
  // faulthandler leaves out all but the innermost hundred frames.
  if (!stack || (!stack->empty() && stack->size() < 100 && std::ranges::none_of(*stack, is_top_level))) {
    return Finding{
        "crash_at_exit", fmt::format("native code crashed after the script's end{}", where),
        fmt::format("{} came while Python was exiting", signal_name(signal)),
        "the script's own work is done; close what it has opened, and call destroy_process_group(), before the end"};
  }
  return Finding{"native_crash",
                 fmt::format("native code crashed{}", stack->empty() ? " on a thread of its own" : where),
                 stack->empty() ? fmt::format("{} came on a thread that runs no Python", signal_name(signal))
                                : fmt::format("{} came in {}", signal_name(signal), stack->front().brief()),
                 crash_remedy(signal)};
}

Match exit_call(const Evidence& seen) {
  const auto& end = seen.python_end;
  if (seen.failure.blames_peer) return std::nullopt;  // The cause is then another rank's.
  if (end.exit_code != seen.failure.status.shell_status() || end.exit_place.empty()) return std::nullopt;
  return Finding{"exit_call", fmt::format("the program chose to exit, at {}", end.exit_place),
                 fmt::format("it called sys.exit there, for status {}", *end.exit_code),
                 "see the condition at that line, and what was printed before it"};
}

Match collective_timeout(const Evidence& seen) {
  const auto timeout = parse_timeout(seen.failure.error);
  if (!timeout) return std::nullopt;
  return seen.from_poll.value_or(explain_timeout(*timeout, seen.failure.rank, {}));
}

Match remote_error(const Evidence& seen) {
  const auto sign = says(seen, {"ncclremoteerror", "remote process exited or there was a network error"});
  if (sign.empty() || contains(seen.failure.error, "lost peer rank")) return std::nullopt;  // Our library named it.
  const auto host = text_after(seen.failure.error, "closed by remote peer ", "<");
  return Finding{std::string(protocol::kRemoteErrorRule),
                 fmt::format("NCCL lost its connection to {}", host.empty() ? "another rank" : host), sign,
                 "look for a rank there that ended, and check the network with `ddplaunch doctor --collectives`", true};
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
  const auto sign =
      says(seen, {"address already in use", "duplicate gpu detected", "multiple ranks are using the same gpu",
                  "connectfullmesh", "distnetworkerror", "diststoreerror"});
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
  if (sign.empty() || launcher_within(seen)) return std::nullopt;
  if (const auto port = busy_port(seen.failure))
    sign += fmt::format("; port {} is held by {}", *port, seen.port_holder);
  return Finding{"address_in_use",
                 "the program listens on a port that is taken, perhaps by the launcher's store or another rank", sign,
                 "join with init_process_group() and no store of your own; give any other server a port for each rank"};
}

Match missing_module(const Evidence& seen) {
  const auto line = line_with(seen.failure, {"no module named"});
  if (line.empty() || contains(line, "import ")) return std::nullopt;
  std::string name(text_after(line, "o module named ", ";"));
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

Match empty_stdin(const Evidence& seen) {
  const auto sign = says(seen, {"eof when reading a line", "bdbquit"});
  // A prompt's own error is often caught, and another raised in its place.
  const bool was_caught = contains(seen.stderr_tail, "EOFError: EOF when reading a line");
  if ((sign.empty() && !was_caught) || seen.spec.gets_stdin(seen.failure.rank)) return std::nullopt;
  return Finding{"empty_stdin", fmt::format("rank {} asked for input, but its stdin is empty", seen.failure.rank),
                 sign.empty() ? "its stderr has an EOFError from input()" : sign,
                 fmt::format("give it the launcher's stdin with --stdin-rank {}, or --stdin-rank all as under torchrun",
                             seen.failure.rank)};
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
    disk_full,
    gpu_out_of_memory,
    invalid_ordinal,
    own_workers,
    duplicate_gpu,
    collective_timeout,
    different_sizes,
    remote_error,
    group_initialised_twice,
    group_never_initialised,
    launcher_within,
    address_in_use,
    missing_module,
    ascii_locale,
    empty_stdin,
    abort_at_exit,
    native_crash,
    exit_call,
};

}  // namespace

std::optional<std::uint16_t> busy_port(const protocol::WorkerFailure& failure) {
  return parse_integer<std::uint16_t>(text_after(line_with(failure, kAddressInUse), "port: ", ", "));
}

bool may_be_full_disk(const protocol::WorkerFailure& failure) {
  return !line_with(failure, kNoSpace).empty() || !line_with(failure, kSaveFailed).empty();
}

bool names_shared_memory(std::string_view error) {
  const auto text = to_lower(error);
  return contains(text, "shared memory") || contains(text, "</torch_") || contains(text, "/dev/shm");
}

Finding shared_memory_ran_out(std::string evidence, bool likely) {
  return {"shm_full", "/dev/shm ran out of space", std::move(evidence),
          "enlarge it (docker --shm-size, or a Memory emptyDir in Kubernetes), or use fewer DataLoader workers",
          likely};
}

Finding nested_launcher(std::string evidence) {
  return {"nested_launcher", "each worker starts a launcher of its own, which collides with this one",
          std::move(evidence), "run that command by itself, or as `ddplaunch shim -- COMMAND`", true};
}

Finding ended_on_error(const std::vector<int>& ranks, const std::string& exception) {
  return {"ended_on_error", fmt::format("{} ended on a traceback, in spite of status 0", name_ranks(ranks)),
          fmt::format("the last thing that rank {} did was to print \"{}\"", ranks.front(), exception),
          "if the training is not finished, let that exception through, so that the job fails and can restart", true};
}

Finding nan_metric(const std::string& name, int rank, std::optional<std::int64_t> step) {
  return {"nan_metric", fmt::format("{} is NaN", name),
          fmt::format("rank {} has reported that{}", rank, step ? fmt::format(" at step {}", *step) : ""),
          "if it stays so, later checkpoints are useless: stop, and look at the learning rate and at that step's data"};
}

std::vector<Finding> diagnose(const Evidence& evidence) {
  std::vector<Finding> findings;
  for (const auto rule : kRules) {
    if (auto finding = findings.size() < kMostCauses ? rule(evidence) : std::nullopt)
      findings.push_back(std::move(*finding));
  }
  return findings;
}

Finding did_nothing(const Program& program, Duration lasted) {
  return {"did_nothing", fmt::format("{} may have run nothing", program.name),
          fmt::format("it exited with status 0 after {}, printed nothing and never connected to the store",
                      format_duration(lasted)),
          "check that it calls its main function under `if __name__ == \"__main__\":`", true};
}

}  // namespace ddp::launcher
