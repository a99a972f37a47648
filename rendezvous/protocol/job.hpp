#pragma once

// The values that describe a job, its nodes and how its attempts end.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/exit_status.hpp"
#include "base/time.hpp"

namespace ddp::protocol {

inline constexpr int kMaxWorkersPerNode = 4096;
inline constexpr int kMaxNodes = 100'000;
inline constexpr Duration kShortestKeepAliveInterval = 10ms;
inline constexpr Duration kLongestKeepAliveInterval = 24h;
inline constexpr int kMostKeepAliveAttempts = 500;

/// Every node must give the same node counts. For the rest, the first coordinator's settings hold.
struct JobRules {
  int min_nodes = 1;
  int max_nodes = 1;
  int max_restarts = 0;
  Duration max_restart_delay = 30s;
  Duration hold{};  ///< How long a job that has failed for good waits to be started again.
  Duration join_timeout = 600s;
  Duration last_call = 30s;  ///< How long a job that could start waits for further nodes.
  Duration keep_alive_interval = 5s;
  int keep_alive_attempts = 3;
  bool replaceable = true;  ///< False where a scheduler will never start another node.
  bool elective = true;     ///< False where only the endpoint's host may coordinate, as in the static form.
  std::vector<std::string> expected_names;  ///< By scheduler order, where known.

  bool allows_successor() const { return elective && replaceable; }
  Duration keep_alive_time() const { return keep_alive_interval * keep_alive_attempts; }
  /// A lease rests on the ping before last, and must outlast the next by a good margin.
  Duration ping_interval() const { return std::min(keep_alive_interval, keep_alive_time() / 8); }
  /// A job that cannot go on without a node has nothing to gain from giving it up early.
  Duration longest_lease() const { return keep_alive_time() * (min_nodes == max_nodes ? 4 : 1); }
};

/// Names one connection of a launcher's. Of those that it accepts, later ones have higher ids.
using LinkId = std::uint64_t;
/// A coordinator knows a node by the link on which it first joined.
using NodeId = LinkId;

/// How a connection ended. A launcher that lives on says Detach first, so a bare close proves that the peer has ended.
/// A reset or a timeout proves nothing.
enum class LinkEnd { closed, broken };

/// What a node runs. Only hashes of the arguments travel, since they may be long or secret.
struct Workload {
  std::string user;          ///< Empty if it is not known.
  std::string program;       ///< Without its folder.
  std::uint64_t script = 0;  ///< What an interpreter is told to run.
  std::uint64_t arguments = 0;
  bool names_job = false;  ///< It has a job id, so it did not come to this job by chance.
};

/// What a node says of itself when it joins.
struct NodeInfo {
  std::string identity;  ///< Tells this launcher process from all others, also when it reconnects.
  std::string name;
  int pid = 0;
  int workers = 1;
  std::string role;
  Workload workload;
  std::optional<int> node_rank;
  std::optional<int> scheduler_order;
  std::string chosen_address;             ///< --local-addr, if given.
  std::string own_address;                ///< This end of its connection to the coordinator.
  std::string dialled_address;            ///< The other end. Empty on the node that hosts the coordinator.
  std::set<std::string> failed_networks;  ///< Those of the Welcome on which it cannot reach the host.
  std::uint16_t listen_port = 0;          ///< Where it answers calls, at own_address. 0 if nowhere.
  std::set<std::string> addresses;        ///< From which its workers may reach the store. Only in a job with a secret.

  bool hosts_coordinator() const { return dialled_address.empty(); }
};

/// "node07 (pid 4411)".
std::string describe(const NodeInfo& node);

/// One node's part in one attempt.
struct Assignment {
  int attempt = 0;   ///< Counts every start of the workers.
  int restarts = 0;  ///< Counts only those that a failure caused.
  int max_restarts = 0;
  int node_rank = 0;
  int node_count = 1;
  int first_rank = 0;
  int world_size = 1;
  int first_role_rank = 0;
  int role_size = 1;
  std::string own_address;                ///< By which the other nodes reach this one.
  std::set<std::string> failed_networks;  ///< Those that failed for any node of the group.
  std::string store_address;
  std::uint16_t store_port = 0;
  bool launcher_hosts_store = true;  ///< Otherwise rank 0 is to open the store itself.
  bool leased = false;               ///< Another group could start without this node, so its workers need a lease.
};

/// A cause, as an expert would put it.
struct Finding {
  std::string rule;  ///< Names the kind, for programs.
  std::string cause;
  std::string evidence;
  std::string remedy;
  bool likely = false;  ///< The evidence does not prove it.
};

struct WorkerFailure {
  int rank = 0;
  int local_rank = 0;
  std::string host;
  int pid = 0;  ///< 0 if the program could not be started.
  std::string gpu;
  ExitStatus status;
  std::string charge;         ///< What the launcher holds against a worker that did not end by itself: "hung".
  std::string error;          ///< The worker's own words.
  std::string error_source;   ///< Where they are from.
  std::string final_because;  ///< Why a restart must not be tried, if it must not.
  bool blames_peer = false;   ///< It only reports that another rank went away.
  bool after_stop = false;    ///< It had been told to stop.
  std::vector<Finding> findings;
  Duration age{};  ///< How long before the report it failed. Ages need no common clock.
};

/// Whether `left` is the likelier root cause, their ages being taken at the same moment.
bool caused_earlier(const WorkerFailure& left, const WorkerFailure& right);

/// What became of a set of workers in one attempt. Each rank is in one list.
struct Outcome {
  std::optional<WorkerFailure> first_failure;
  std::vector<int> finished;  ///< Exited 0 of their own accord.
  std::vector<int> failed;
  std::vector<int> stopped;                    ///< Ended when told to.
  std::vector<int> killed;                     ///< Did not.
  std::optional<WorkerFailure> handled_error;  ///< Of a rank that printed a traceback, and then exited with 0.

  bool success() const { return failed.empty() && stopped.empty() && killed.empty(); }
};

/// One line on the ranks other than the first failure's: "rank 3 also failed; ranks 0-1 were stopped".
std::string describe_others(const Outcome& outcome);

/// The rule that a node gives to NCCL's report of a lost peer, without knowing what became of that peer.
inline constexpr std::string_view kRemoteErrorRule = "nccl_remote_error";

/// If the first failure only reports a lost peer, adds to it what the other ranks' fates say of that.
void explain_lost_peer(Outcome& outcome);

/// How the job ended, for one node or for all.
struct Verdict {
  enum class Kind { succeeded, worker_failed, stopped, abandoned };

  Kind kind = Kind::succeeded;
  int exit_status = 0;
  std::string reason;
  int signal = 0;  ///< For `stopped`.
  std::optional<WorkerFailure> cause;
  std::string others;
  int restarts = 0;

  static Verdict stopped_by(int signal, std::string_view where = {});
  static Verdict abandoned(std::string reason, int exit_status = 1);
};

}  // namespace ddp::protocol
