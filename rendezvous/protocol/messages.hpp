#pragma once

// What agents and their coordinator say to each other. A round costs each node a fixed number of these.

#include <csignal>
#include <map>
#include <variant>

#include "base/text.hpp"
#include "rendezvous/protocol/configuration.hpp"

namespace ddp::protocol {

inline constexpr int kProtocolVersion = 2;

/// How long a new coordinator allows for a call from an older run of its job, which calls twice a second.
inline constexpr Duration kTimeToHearFromPast = 1500ms;

// The handshake. Hello, OtherJob and Refusal keep their form in every version, so that a mismatch can be explained.

struct Hello {
  int protocol = kProtocolVersion;
  std::string job;
  std::string name;
  std::string nonce;  ///< Empty if the caller has no secret.
};
struct Challenge {
  std::string nonce;
};
struct Response {
  std::string proof;
};
struct Welcome {
  /// The host's address on each network that workers would use by default, for the agent to try.
  std::map<std::string, std::string> networks;
  std::string caller;       ///< The caller's "address:port" as it is seen here.
  bool standalone = false;  ///< The host is `ddplaunch serve`.
  bool confined = false;    ///< It listens on loopback alone, so no other machine takes part.
  std::string proof;
};
/// The endpoint serves another job. Ours may yet appear there.
struct OtherJob {
  std::string job;
};
/// This node can never join.
struct Refusal {
  std::string reason;
  int exit_status = 2;
};

/// A caller's first message after the handshake, and the answer to it.
struct PeerStatus {
  enum class Role {
    searching,
    following,  ///< The coordinator in `leader`.
    candidate,  ///< It coordinates, but has no majority, or defers to its predecessor.
    leading,
  };
  Contact self;
  Role role = Role::searching;
  std::optional<Contact> leader;
  std::string incarnation;  ///< Empty if the job has no past that it knows of.
  bool elective = false;    ///< Of that past.
  bool eligible = false;    ///< It would coordinate if nobody before it did.
  bool standalone = false;
  bool training = false;  ///< It coordinates, and workers run.
  std::string term;       ///< Names its coordinator, if it has one of its own. Each that it starts has another.
  int seniority = 0;      ///< Of two candidates, the one with less gives way.
  std::string crashed_term;
};

/// In either direction: this connection is about to close, but its sender lives on.
struct Detach {};

// From an agent.

/// No process of the attempt is left on this node.
struct Done {
  int attempt = 0;
  Outcome outcome;
};
/// The first message on every link. To a coordinator that knows the node, it is the same member on a new link.
struct Join {
  NodeInfo node;
  int number = 0;  ///< Counts this node's Joins, since one on a stalled link can arrive after the next.
  JobRules rules;  ///< From its own flags.
  std::vector<Configuration> configurations;
  std::set<std::string> ended_terms;  ///< Of coordinators that have crashed or stepped down.
  /// How long leases may still run: from a coordinator that crashed, or in a job without elections from any before.
  Duration old_leases_left{};
  /// No configuration can have been enacted without it: it has a lease, or has seen the endpoint closed ever since.
  bool is_current = false;
  bool has_waited = false;  ///< For a coordinator, and for so long that there may have been another before this one.
  std::optional<Assignment> last;  ///< With the restarts that were used since.
  bool resumes = false;            ///< It is still in that attempt, and will repeat each Failing and Abort.
  std::optional<Done> done;        ///< Of that attempt.
};
/// Each side only hands the other's times back, so no clocks are compared.
struct Ping {
  TimePoint sent;
  TimePoint supports_until;  ///< From the last Pong.
};
struct Confirm {
  int configuration = 0;
  Configuration::Stage stage = Configuration::Stage::drafted;
};
/// Asks what the job is waiting for. Answered by a Notice, or not at all if nothing is.
struct Inquire {};
struct StoreOpened {
  int attempt = 0;
  std::uint16_t port = 0;
  bool launcher_hosts_store = true;
};
/// A worker has failed. Details follow in Done.
struct Failing {
  int attempt = 0;
  bool blames_peer = false;
};
struct Leave {
  int signal = 0;
  bool ends_job = false;  ///< Even if the others could go on.
};

/// The attempt has failed in a way that no exit shows, such as a hang.
struct Abort {
  int attempt = 0;
  int node_rank = 0;  ///< Of the worker.
  WorkerFailure failure;
};
/// The node is unfit to run workers. It is sent away once they have stopped, unless it coordinates.
struct Withdraw {
  std::string reason;
};

/// Start the workers again, at no cost in restarts. It also ends a hold.
struct Restart {
  std::optional<int> attempt;  ///< The sender's, if it is in one. If a later one runs, that is the restart already.
  std::string reason;
};

// Between agents.

/// Text that the coordinator passes on unread, in order, among the nodes of the attempt in progress. It is lost if a
/// link breaks.
struct Post {
  enum class To { all, first_node, one };
  To to = To::all;
  NodeId node = 0;  ///< The one that it is for; on arrival, the sender.
  std::string text;
  int piece = 0;           ///< Counts those of one text.
  bool continues = false;  ///< The sender's next one has more of the same text.
};

// From the coordinator.

/// Answers Join and Ping, and comes before each Start.
struct Pong {
  std::optional<TimePoint> ping_sent;  ///< Of the last Ping. Empty for the Join.
  Duration lease{};                    ///< Its workers may run this long after it sent that. Zero without a majority.
  Duration promise{};                  ///< For this long from now, it must back no other coordinator.
  TimePoint supports_until;            ///< When that promise ends at the earliest.
  Duration interval{};
  std::optional<int> attempt;  ///< The only one whose workers may run on this lease.
};
/// More addresses that the next store is to accept. If none come before OpenStore, it accepts all.
struct Admit {
  std::vector<std::string> addresses;
};
struct Notice {
  enum class Level { info, waiting, warning };

  template <class... Args>
  static Notice info(fmt::format_string<Args...> format, Args&&... args) {
    return {Level::info, fmt::format(format, std::forward<Args>(args)...)};
  }
  template <class... Args>
  static Notice waiting(fmt::format_string<Args...> format, Args&&... args) {
    return {Level::waiting, fmt::format(format, std::forward<Args>(args)...)};
  }
  template <class... Args>
  static Notice warning(fmt::format_string<Args...> format, Args&&... args) {
    return {Level::warning, fmt::format(format, std::forward<Args>(args)...)};
  }

  Level level = Level::info;
  std::string text;
};
struct OpenStore {
  int attempt = 0;
};
struct Start {
  Assignment assignment;
};
struct Stop {
  int signal = 0;
  bool after_failure = false;
  /// So far, ranks have only reported a lost peer. The others get time to show the real cause, unless a
  /// second Stop comes without this.
  bool await_cause = false;

  static Stop for_failure(bool blames_peer = false) { return {SIGTERM, true, blames_peer}; }
};
/// Another attempt will follow. A node that was out of touch may still have workers, and must end them.
struct AttemptOver {
  int attempt = 0;
  std::optional<WorkerFailure> cause;
  std::string reason;  ///< How the membership changed, if it did. The attempt then costs no restart.
  int restarts = 0;    ///< Used, with this one.
  int max_restarts = 0;
  Duration delay{};
  std::optional<Verdict> held;  ///< How the job ends after that delay, unless a Restart comes.
};
/// The node was given up for lost, or this coordinator has stepped down. It is free of its promise, and may try again.
struct Dropped {};
struct End {
  Verdict verdict;
};

using Message = std::variant<Hello, Welcome, OtherJob, Refusal, Join, Ping, Inquire, StoreOpened, Failing, Done, Leave,
                             Pong, Notice, OpenStore, Start, Stop, AttemptOver, Dropped, End, Abort, Withdraw, Post,
                             Challenge, Response, PeerStatus, Configuration, Confirm, Admit, Detach, Restart>;

/// Whether a coordinator closes the connection after sending this. After End, it waits for the node to do so.
inline bool ends_link(const Message& message) {
  return std::holds_alternative<Detach>(message) || std::holds_alternative<Dropped>(message) ||
         std::holds_alternative<Refusal>(message);
}

}  // namespace ddp::protocol
