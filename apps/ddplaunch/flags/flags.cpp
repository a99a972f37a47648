#include "apps/ddplaunch/flags/flags.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "base/text.hpp"

namespace ddp::cli {
namespace {

constexpr auto kOurs = Flag::Origin::ddplaunch;
constexpr auto kTorchruns = Flag::Origin::torchrun;

constexpr std::string_view kWorkers = "Workers";
constexpr std::string_view kGpus = "GPUs";
constexpr std::string_view kNodes = "Many nodes";
constexpr std::string_view kSsh = "From one terminal, over ssh";
constexpr std::string_view kAccess = "Access";
constexpr std::string_view kFailures = "Failures and signals";
constexpr std::string_view kCheckpoints = "Checkpoints";
constexpr std::string_view kWatching = "Hangs and monitoring";
constexpr std::string_view kOutput = "Output";
constexpr std::string_view kOther = "Other";
constexpr std::string_view kCompatible = "Accepted for compatibility with torchrun";

constexpr auto kFlags = std::to_array<Flag>({
    {kWorkers, "nproc-per-node", "N",
     "Workers on this node: a number, gpu, cpu or auto. Default: one per GPU for a compiled program and under srun, "
     "mpirun or --hosts, else 1."},
    {kWorkers, "module", "", "Run PROGRAM as a Python module.", kTorchruns, 'm'},
    {kWorkers, "no-python", "", "Execute PROGRAM itself, even a .py file."},
    {kWorkers, "run-path", "", "Run PROGRAM as a Python script, whatever its name."},
    {kWorkers, "preload", "MODULES",
     "Import these Python modules once per node, and fork every worker from that process. With auto, ddplaunch finds "
     "them itself.",
     kOurs},
    {kWorkers, "role", "NAME", "The workers' ROLE_NAME. Default: default."},
    {kWorkers, "inject-local-rank", "", "Pass --local-rank=N as the first argument, as torch.distributed.launch does.",
     kOurs},
    {kWorkers, "use-env", "", "Pass no --local-rank=N. This is the default."},
    {kWorkers, "stdin-rank", "RANK",
     "The rank that reads stdin, or all, or none. Default: 0, but all ranks take turns at a terminal.", kOurs},
    {kWorkers, "macros", "auto|all|torchrun",
     "Which macros are replaced in ARGS. Default: auto, which is all but those that a name=value in ARGS defines.",
     kOurs},

    {kGpus, "gpus", "LIST", "The GPUs to use, among the visible ones: positions, ranges or UUIDs, such as 0,2-3.",
     kOurs},
    {kGpus, "gpu-bind", "auto|single|all|none",
     "What a worker sees: its own GPU, all of the job's, or what it inherits. Default: single for a compiled program, "
     "all for a script.",
     kOurs},
    {kGpus, "virtual-local-rank", "", "Show each worker only its own GPU, and LOCAL_RANK=0."},
    {kGpus, "numa-binding", "node|socket|exclusive|core-complex", "Keep each worker on the CPUs near its GPU."},

    {kNodes, "nnodes", "N[:MAX]",
     "Nodes in the job, or the range in which it may grow and shrink. Default: 1, or the scheduler's."},
    {kNodes, "rdzv-endpoint", "HOST[:PORT],...",
     "Where the nodes meet: one of them, or a `ddplaunch serve`. The default port is 29400. Listing more nodes "
     "lets new nodes find the job if the first is lost."},
    {kNodes, "rdzv-id", "ID", "The job's name, which keeps jobs on one endpoint apart."},
    {kNodes, "rdzv-conf", "KEY=VALUE,...",
     "join_timeout, last_call_timeout, keep_alive_interval, keep_alive_max_attempt, close_timeout, is_host."},
    {kNodes, "rdzv-backend", "NAME", "static or c10d. Not needed: the flags given tell which."},
    {kNodes, "node-rank", "N", "This node's rank. Default: by the scheduler's order, or by name."},
    {kNodes, "master-addr", "HOST", "The address of node rank 0, in place of an endpoint."},
    {kNodes, "master-port", "PORT", "Its port. Default: 29500, or a free one on a single node."},
    {kNodes, "local-addr", "HOST",
     "How other nodes reach this one. Default: the address of its connection to the endpoint."},
    {kNodes, "standalone", "", "Run on this node alone, even under srun or mpirun."},
    {kNodes, "exit-barrier-timeout", "DURATION",
     "How long a node that has finished waits for the job's result. Default: for as long as it takes."},

    {kSsh, "hosts", "HOST[:N],...", "Start the job on these hosts, with N workers on each.", kOurs},
    {kSsh, "hostfile", "PATH", "The same from a file, with a line for each: HOST, HOST:N or HOST slots=N.", kOurs},
    {kSsh, "forward-env", "NAMES",
     "Variables to forward, besides those of NCCL, Gloo, PyTorch and Python, such as HF_HOME,WANDB_*.", kOurs},

    {kAccess, "secret-file", "PATH",
     "A file, private to you, with a secret that all nodes must know. Default: DDP_SECRET, or none.", kOurs},
    {kAccess, "max-store-memory", "MIB", "The most that the store may hold. Default: 4096.", kOurs},

    {kFailures, "max-restarts", "N", "Restarts of all workers that failures may cause. Default: 0."},
    {kFailures, "no-restart-on", "CODES", "Exit statuses or signals that are final, such as 2,64-78,SIGSEGV.", kOurs},
    {kFailures, "max-restart-delay", "DURATION", "The longest pause in a crash loop. Default: 30 s.", kOurs},
    {kFailures, "hold", "DURATION",
     "When the job has failed for good, keep its nodes this long for `ddplaunch restart`. Default: 0.", kOurs},
    {kFailures, "shutdown-timeout", "DURATION", "From a stop signal to SIGKILL, as in 90, 10m or 2h. Default: 30 s."},
    {kFailures, "wait-for-children", "DURATION",
     "How long processes that the workers leave running, such as an upload, may go on. Default: 0.", kOurs},
    {kFailures, "signals-to-handle", "SIGNALS",
     "Signals that are forwarded and stop the job. Default: SIGTERM,SIGINT,SIGHUP,SIGQUIT."},
    {kFailures, "requeue-on", "SIGNAL",
     "Under SLURM: on this signal, let the workers save and exit, then requeue the job.", kOurs},

    {kCheckpoints, "checkpoints", "PATTERN",
     "The files or folders that the program saves, such as 'out/step-*.pt'. Incomplete ones are moved aside before "
     "each start, and workers get the newest complete one as DDP_CHECKPOINT.",
     kOurs},
    {kCheckpoints, "resume-with", "ARGS",
     "Arguments to add whenever there is a complete checkpoint, such as '--resume ${checkpoint}'.", kOurs},
    {kCheckpoints, "at-time-limit", "stop|requeue",
     "Under SLURM: do this just after the last checkpoint that fits before the job's time limit.", kOurs},

    {kWatching, "hang-warning", "DURATION",
     "Show where every rank is after this long without progress; 0 for never. Default: 120 s.", kOurs},
    {kWatching, "hang-timeout", "DURATION", "Treat this long without progress as a failure. Default: 0, for never.",
     kOurs},
    {kWatching, "step-timeout", "DURATION",
     "Treat this long without a training step, after the first, as a failure. Default: 0, for never.", kOurs},
    {kWatching, "python-stacks", "on|off",
     "Add a hook to PYTHONPATH that counts steps and tells where Python workers are. Default: on.", kOurs},
    {kWatching, "http-port", "[ADDR:]PORT", "Serve /metrics for Prometheus, /healthz and /readyz.", kOurs},

    {kOutput, "log-dir", "DIR", "Where the run's folder goes. Default: a temporary one, kept if the job fails."},
    {kOutput, "redirects", "STREAMS",
     "Send to files only: 1 stdout, 2 stderr, 3 both, or by local rank, as in 0:1,1:3.", kTorchruns, 'r'},
    {kOutput, "tee", "STREAMS", "Send to files and to the console.", kTorchruns, 't'},
    {kOutput, "local-ranks-filter", "RANKS", "Show only these local ranks on the console."},
    {kOutput, "rank-prefix", "auto|always|never",
     "Start console lines with the rank. Default: on a terminal, with several workers.", kOurs},
    {kOutput, "log-line-prefix-template", "TEXT",
     "The prefix, with ${rank}, ${local_rank}, ${hostname} and ${role_name}."},
    {kOutput, "duplicate-stdout-filters", "TEXTS",
     "Copy teed stdout lines that contain one of these to filtered_stdout.log."},
    {kOutput, "duplicate-stderr-filters", "TEXTS", "The same for stderr."},
    {kOutput, "termination-log", "PATH",
     "Also write the final report there, within the 4096 bytes that Kubernetes keeps of /dev/termination-log.", kOurs},

    {kOther, "dry-run", "", "Print each worker's variables and command, and start nothing.", kOurs},
    {kOther, "print-completion", "bash|zsh|tcsh", "Print a completion script for that shell."},
    {kOther, "version", "", "Print the version.", kOurs},
    {kOther, "help", "", "Print this text.", kTorchruns, 'h'},

    {kCompatible, "monitor-interval", "DURATION", "No effect: nothing is polled."},
    {kCompatible, "start-method", "spawn|fork|forkserver", "No effect: every worker is a new process."},
    {kCompatible, "event-log-handler", "NAME", "null, or console to print every event."},
    {kCompatible, "logs-specs", "NAME", "default. Python plug-ins cannot be loaded."},
});

std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : left) {
    auto diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const auto best =
          std::min({row[column] + 1, row[column - 1] + 1, diagonal + (letter == right[column - 1] ? 0 : 1)});
      diagonal = row[column];
      row[column] = best;
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> Flag::choices() const {
  return value.find('|') == std::string_view::npos ? std::vector<std::string>() : split(value, '|');
}

std::string Flag::explain_empty() const {
  return fmt::format("--{} is empty, as an unset shell variable would leave it; it takes {}", name, value);
}

std::string Flag::variable() const {
  auto text = fmt::format("PET_{}", name);
  std::ranges::transform(text, text.begin(), [](unsigned char each) { return each == '-' ? '_' : std::toupper(each); });
  return text;
}

std::span<const Flag> flags() { return kFlags; }

const Flag* find_flag(std::string_view name) {
  const auto* found = std::ranges::find(kFlags, name, &Flag::name);
  return found == kFlags.end() ? nullptr : found;
}

std::string closest_match(std::string_view word, const std::vector<std::string>& candidates) {
  std::string best;
  auto least = std::max<std::size_t>(word.size() / 3, 2) + 1;
  for (const auto& candidate : candidates) {
    // Slips in an abbreviation count as well, a little less.
    const auto as_prefix = word.size() < 5 ? least : edit_distance(word, candidate.substr(0, word.size())) + 1;
    if (const auto distance = std::min(edit_distance(word, candidate), as_prefix); distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

}  // namespace ddp::cli
