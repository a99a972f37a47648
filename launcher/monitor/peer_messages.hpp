#pragma once

// What the launchers of one attempt tell each other about their workers, as the text of Posts.

#include <functional>
#include <variant>

#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/events/events.hpp"
#include "launcher/metrics/metrics_merger.hpp"
#include "launcher/monitor/probe.hpp"
#include "launcher/pace/step_history.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

/// To all.
struct PollRequest {
  int number = 0;
  Depth depth = Depth::pulse;
};
struct PollReply {
  int number = 0;
  NodeView node;
};
/// To node rank 0: a rank here was stopped or has printed a traceback.
struct Alert {};
/// To all: a hang that was reported is over.
struct HangCleared {};
/// Both to all; see FailurePoll.
struct FailurePollBegun {};
struct FailureExplained {
  protocol::Finding finding;
  std::optional<RankView> culprit;  ///< The one rank that never came.
};
/// To node rank 0.
struct Reports {
  std::vector<Report> reports;
  int node_rank = 0;
  int number = 0;  ///< Counts that node's batches, which it sends again if they get no answer.
};

/// The answer to Reports, which lets the next batch come.
struct ReportsTaken {
  int count = 0;  ///< Of that node's batches, in all.
};

/// To node rank 0. One that is lost leaves a gap.
struct StepBatch {
  std::vector<RankSteps> ranks;
};

// These three are CheckpointChoice's. Names are those within the pattern's folder.
/// To all.
struct CheckpointOffer {
  std::uint64_t folder_inode = 0;
};
/// To node rank 0.
struct CheckpointHoldings {
  int node_rank = 0;
  std::string host;
  bool has_flag = true;
  std::set<std::string> names;
};
/// To all. Its path is such a name.
struct CheckpointChosen {
  std::optional<CheckpointView> checkpoint;
  bool has_unknown = false;  ///< There is a newer one that cannot be judged, which the script may choose itself.
};

// These three are CheckpointMonitor's.
/// To all.
struct SavePoll {
  int number = 0;
};
/// To node rank 0, as the answer to that, or with no number when the node's workers have ended.
struct NodeSaves {
  std::optional<int> number;
  int node_rank = 0;
  std::optional<double> stepped_ago;  ///< Every rank has taken a step since, or has exited with 0.
  bool has_finished = false;          ///< All have.
  // As in SaveEvidence.
  std::set<std::string> open;
  std::set<std::string> closed;
  std::set<std::string> interrupted;
  std::set<std::string> cut_off;
  std::set<std::string> failed;
};
/// To all.
struct CheckpointSaved {
  CheckpointView checkpoint;
  double took = 0;
};

/// To all.
struct FilesCutOff {
  std::vector<CutOffFile> files;
};
/// To all: this attempt has begun from step 0 again.
struct BeganAgain {};
/// To all: the job is about to be stopped for --at-time-limit.
struct TimeIsUp {};

// These three are StepSignals'.
/// To all. The signal is 0 for the stop, whose signal may differ between nodes.
struct SignalRound {
  int signal = 0;
  int number = 0;
};
/// To node rank 0.
struct StepsReached {
  SignalRound round;
  std::int64_t step = 0;  ///< The highest of the node's ranks. 0 if one of them has none.
};
/// To all.
struct SignalStep {
  SignalRound round;
  std::int64_t step = 0;  ///< 0 for at once.
};

/// A HangReport goes to all.
using PeerMessage =
    std::variant<PollRequest, PollReply, Alert, HangReport, HangCleared, Reports, ReportsTaken, FailurePollBegun,
                 FailureExplained, StepBatch, CheckpointOffer, CheckpointHoldings, CheckpointChosen, SavePoll,
                 NodeSaves, CheckpointSaved, FilesCutOff, BeganAgain, TimeIsUp, SignalRound, StepsReached, SignalStep>;

inline constexpr int kStatusVersion = 1;

/// Both are one line of ASCII. Their readers give nothing for text that they do not understand.
std::string encode_peer_message(const PeerMessage& message);
std::optional<PeerMessage> decode_peer_message(std::string_view text);
std::string encode_view(const JobView& job);
std::optional<JobView> decode_view(std::string_view text);

/// Carries PeerMessages in Posts, in as many pieces as the limit on a message's size calls for.
class PeerChannel {
 public:
  using To = protocol::Post::To;

  explicit PeerChannel(std::function<void(protocol::Message)> send) : send_(std::move(send)) {}

  void send(To to, const PeerMessage& message, protocol::NodeId node = 0) const;

  /// The message, once its last piece has come. One that has lost a piece is dropped.
  std::optional<PeerMessage> receive(const protocol::Post& post);

 private:
  struct Unfinished {
    std::string text;
    int pieces = 0;
  };

  std::function<void(protocol::Message)> send_;
  std::map<protocol::NodeId, Unfinished> unfinished_;
};

}  // namespace ddp::launcher
