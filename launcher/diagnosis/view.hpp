#pragma once

// A job at one moment, as its nodes see it. Hang reports, `ddplaunch status` and the HTTP port all come from
// this. Times are ages in seconds, so they need no common clock.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "launcher/diagnosis/rank_sample.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

enum class RankState {
  starting,
  running,
  sleeping,
  blocked,   ///< In uninterruptible sleep.
  stopped,   ///< By a signal.
  debugger,  ///< Python's, or one that has attached.
  raised,    ///< Its exception was uncaught, but it has not exited.
  exited,
};

std::string_view to_string(RankState state);

/// What a rank waits for, other than its peers.
enum class Blocker { none, terminal, input, lock, child, launcher };

/// The latest value of each name. One that was not finite is empty.
using Metrics = std::map<std::string, std::optional<double>>;

struct RankProfile {
  std::vector<std::pair<std::vector<int>, double>> stacks;  ///< Of NodeView::frames, each with its seconds.
  CpuUse cpu;
};

struct RankView {
  int rank = 0;
  int local_rank = 0;
  std::string host;
  int pid = 0;
  RankState state = RankState::starting;
  std::optional<int> exit_status;

  std::string place;       ///< "train.py:91 in main".
  std::string waiting_in;  ///< The collective, or the like, in which it waits for other ranks.
  std::string inside;      ///< Otherwise, what it has called: "in the DataLoader".
  double still_for = 0;    ///< At least this long in that place.
  std::vector<std::string> stack;
  Blocker blocker = Blocker::none;
  std::string blocked_on;  ///< The lock file, the launcher, or the child and its place.
  bool working = false;    ///< It keeps a CPU busy, and not in a collective.
  std::string handling;    ///< The exception that it has not got past, with its place.
  std::string error;       ///< The traceback, if it has raised.
  std::string exception;   ///< The message of a traceback that it has printed, if it has not got on since.
  bool spawned = false;    ///< All this is of a process that the worker started through Python's multiprocessing.
  bool in_loader =
      false;  ///< It is in PyTorch's DataLoader, or in a dataset that this has called. Only its node knows.

  bool joined = false;  ///< It has been seen at the store or in a process group.
  std::vector<std::string> store_sockets;
  std::string awaited_key;
  std::map<std::string, std::string> joining;     ///< See PythonAnswer.
  std::map<std::string, std::string> recorder;    ///< Likewise.
  std::map<std::string, std::int64_t> positions;  ///< Likewise.
  bool gave_up = false;  ///< Its stderr ends with a collective's timeout or a lost peer. Only at Depth::full.

  std::string gpu;
  std::optional<int> gpu_percent;
  std::optional<std::uint64_t> gpu_memory;
  std::string gpu_throttled;  ///< By what, if it is.
  std::optional<double> cpu_percent;
  std::uint64_t memory = 0;
  std::string last_output;
  std::optional<double> silent_for;
  std::optional<std::int64_t> step;
  std::optional<double> rate;     ///< Steps a second.
  std::optional<double> waiting;  ///< The share of its latest steps for which it has waited for other ranks.
  std::optional<double> loading;  ///< Likewise, for its DataLoader.
  bool straggler = false;
  Metrics metrics;
  std::optional<RankProfile> profile;

  bool halted() const { return state == RankState::stopped || state == RankState::raised; }
};

struct StoreWait {
  std::string client;
  std::string key;
  double waited = 0;
};

struct NodeView {
  int node_rank = 0;
  std::string name;
  int pid = 0;
  double quiet_for = 0;
  std::optional<double> stepless_for;  ///< Since the last step of any rank, if there has been one.
  bool output_blocked = false;         ///< Its console or disk makes the workers wait.
  std::vector<std::string> nccl_ras;
  std::vector<StoreWait> store_waits;
  std::vector<RankView> ranks;
  std::vector<Frame> frames;
  // Of the whole job. Only node rank 0 knows them.
  std::optional<protocol::Finding> pace;
  std::vector<int> slow_ranks;
};

struct CheckpointView {
  std::string path;
  std::uint64_t bytes = 0;
  double age = 0;
};

struct JobView {
  std::string job;
  std::vector<std::string> command;
  int pid = 0;  ///< Of the launcher that was asked.
  double uptime = 0;
  std::string phase;  ///< "waiting", "running", "stopping" or "holding".
  std::string note;   ///< What it waits for, or the hang that has been reported and is not over.
  int attempt = 0;
  int restarts = 0;
  int max_restarts = 0;
  int world_size = 0;
  int node_count = 0;
  std::string store_address;
  int store_port = 0;
  std::string log_folder;       ///< That of the launcher that was asked, if it has one.
  std::vector<NodeView> nodes;  ///< Those that answered, in order.
  std::optional<protocol::Finding> pace;
  Metrics metrics;                           ///< The mean over the ranks that report each.
  std::optional<CheckpointView> checkpoint;  ///< The newest complete one.

  std::vector<const RankView*> ranks() const;
  std::vector<int> missing_nodes() const;
};

/// Fills in what takes all nodes to know: who waits for which key, who lags behind, and who only seems to wait.
void cross_reference(JobView& job);

/// "rank 2 (node02, pid 4411)".
std::string identify(const RankView& rank);

/// "train.py:91 in main, waiting in barrier". Ranks that are alike get the same text.
std::string whereabouts(const RankView& rank);

/// Reads a sample as a person would, and sets the view's state, its place and what it waits for.
void locate(const RankSample& sample, RankView& view);

using Ranks = std::vector<const RankView*>;

struct RankGroup {
  std::string text;
  Ranks ranks;
};

/// Puts together the ranks that have the same text. Small groups come first.
std::vector<RankGroup> group_ranks(const Ranks& ranks, const std::function<std::string(const RankView&)>& text_of);

Ranks select(const JobView& job, const std::function<bool(const RankView&)>& wanted);

Ranks in_state(const JobView& job, RankState state);

/// Whether it is held up by other ranks, and by nothing of its own.
bool waits(const RankView& rank);

/// The ranks that have come least far in a process group in which others have come further, each with that group.
std::map<int, std::string> find_behind(const JobView& job);

/// The ranks that have been held up by others in one call for at least that long.
Ranks waiting_for(const JobView& job, Duration at_least);

/// The ranks among `suspects` that hold up the others: those that do not wait, narrowed to those that are behind if
/// any is. If all wait, those that are behind. It may be none.
Ranks most_awaited(const JobView& job, Ranks suspects);

using ddp::name_ranks;
std::string name_ranks(const Ranks& ranks);

/// The same, but a single rank with its host and pid.
std::string label(const Ranks& ranks);

}  // namespace ddp::launcher
