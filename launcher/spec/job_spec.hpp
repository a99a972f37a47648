#pragma once

// Everything that the user asked for, from flags, variables and the scheduler, checked once.

#include <map>
#include <memory>
#include <set>

#include "base/scheduler/step.hpp"
#include "gpu/discovery/binding.hpp"
#include "gpu/discovery/numa.hpp"
#include "launcher/spec/checkpoint_spec.hpp"
#include "launcher/spec/program.hpp"
#include "rendezvous/protocol/messages.hpp"
#include "rendezvous/transport/endpoint.hpp"

namespace ddp::launcher {

using protocol::Notice;

/// Of a job on several nodes that is given none, as under torchrun.
inline constexpr std::string_view kDefaultJobId = "none";

struct WorkerCount {
  enum class Rule { by_program, fixed, per_gpu, per_cpu, per_gpu_else_cpu };
  Rule rule = Rule::by_program;
  int fixed = 1;
};

struct GpuSpec {
  std::optional<std::string> list;    ///< --gpus.
  std::optional<gpu::BindMode> mode;  ///< Empty for `auto`.
  bool virtual_local_rank = false;
  std::optional<gpu::NumaMode> numa;
};

/// The values are the bits of torchrun's --redirects and --tee.
enum class Stream { out = 1, err = 2 };

/// A choice of streams, for all local ranks or for some.
struct StreamChoice {
  int for_all = 0;
  std::map<int, int> by_local_rank;

  bool has(int local_rank, Stream stream) const {
    const auto found = by_local_rank.find(local_rank);
    return ((found == by_local_rank.end() ? for_all : found->second) & static_cast<int>(stream)) != 0;
  }
};

enum class Verbosity { debug, info, warning, error };

struct OutputSpec {
  enum class Prefix { automatic, always, never };

  std::optional<std::string> log_dir;
  StreamChoice redirects;
  StreamChoice tee;
  std::optional<std::set<int>> console_ranks;  ///< Local ranks.
  Prefix prefix = Prefix::automatic;
  std::optional<std::string> prefix_template;
  std::map<Stream, std::vector<std::string>> duplicate_filters;
  Verbosity verbosity = Verbosity::info;
  std::optional<std::string> termination_log;
  /// Under --hosts, where one terminal shows all nodes: the file, not ours to close, that takes the final message.
  std::optional<int> final_message_fd;
};

enum class MacroChoice { automatic, all, torchrun };

inline constexpr int kStdinToNone = -1;
inline constexpr int kStdinToAll = -2;

struct Requeue {
  int signal = 0;
  std::string slurm_job;
};

/// How long the whole job may show no progress. Empty for ever.
struct HangLimits {
  std::optional<Duration> warning = 120s;
  std::optional<Duration> timeout;
  std::optional<Duration> step_timeout;  ///< From one step to the next.

  /// Of those that run from the attempt's start.
  std::optional<Duration> shortest_at_start() const { return shorter(warning, timeout); }
  std::optional<Duration> shortest() const { return shorter(shortest_at_start(), step_timeout); }

  static std::optional<Duration> shorter(std::optional<Duration> left, std::optional<Duration> right) {
    return left && (!right || *left < *right) ? left : right;
  }
};

struct ListenPort {
  std::optional<net::Address> address;  ///< Empty for all.
  std::uint16_t port = 0;
};

struct JobSpec {
  Program program;
  std::vector<std::string> preload;  ///< Python modules. Only for a program that is a Python script or module.
  MacroChoice macros = MacroChoice::automatic;
  WorkerCount workers;
  GpuSpec gpus;
  std::string role = "default";

  transport::Endpoint endpoint;  ///< For one node, the host may still be a name.
  bool store_has_tls = false;    ///< PyTorch's own, on rank 0.
  protocol::JobRules rules;
  protocol::NodeInfo node;  ///< Its name, ranks and chosen address.
  std::optional<Duration> exit_barrier_timeout;
  std::optional<SchedulerSpec> scheduler;
  std::optional<Requeue> requeue;

  Duration shutdown_timeout = 30s;
  Duration wait_for_children{};  ///< Before what the ranks have left running gets SIGTERM.
  std::set<int> stop_signals;
  std::string stop_signals_text;
  std::set<int> final_statuses;
  std::optional<CheckpointSpec> checkpoints;

  HangLimits hang;
  bool python_stacks = true;
  std::optional<std::string> timer_file;  ///< For torchrun's worker timers. Empty text leaves the path to us.
  std::optional<ListenPort> http;
  bool status_needs_secret = true;  ///< Not if the user cannot know it. Being the job's owner then has to do.

  OutputSpec output;
  int stdin_rank = 0;
  bool shares_terminal = false;  ///< Stdin is a terminal, which the ranks read in turn.
  bool dry_run = false;

  std::vector<Notice> notices;  ///< About settings that have no effect or look mistaken.

  bool gets_stdin(int rank) const { return shares_terminal || stdin_rank == rank || stdin_rank == kStdinToAll; }

  /// Why a failure with this shell status allows no restart, or nothing.
  std::string why_final(int status) const {
    return final_statuses.contains(status) ? "--no-restart-on lists status " + std::to_string(status) : "";
  }
};

/// What the job's other nodes are told of this one's user and command. It may wait a second for the user's name.
protocol::Workload describe_workload(const JobSpec& spec);

}  // namespace ddp::launcher
