#include "launcher/monitor/peer_messages.hpp"

#include "rendezvous/protocol/codec.hpp"
#include "rendezvous/protocol/finding_json.hpp"

namespace ddp::launcher {
namespace {

using nlohmann::json;

constexpr std::size_t kPieceSize = protocol::kMaxMessageSize / 4;  // Escaping can double it.
constexpr std::size_t kLongestMessage = std::size_t{64} << 20;

}  // namespace

static void to_json(json& out, RankState state) { out = to_string(state); }
static void from_json(const json& in, RankState& state) {
  state = RankState::exited;
  while (state != RankState::starting && to_string(state) != in.get<std::string>())
    state = static_cast<RankState>(static_cast<int>(state) - 1);
}

/// An array, since a large job has many.
static void to_json(json& out, const StepTime& step) { out = {step.number, step.seconds, step.waited, step.loading}; }
static void from_json(const json& in, StepTime& step) {
  step = {in.at(0), in.at(1), in.at(2).get<std::optional<double>>(), in.at(3)};
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankSteps, rank, host, age, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepBatch, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Frame, file, line, function)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CpuUse, running, queued, allowed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankProfile, stacks, cpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointView, path, bytes, age)

// A status client may be older or newer than the launcher that it asks.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RankView, rank, local_rank, host, pid, state, exit_status, place,
                                                waiting_in, inside, still_for, stack, error, joined, store_sockets,
                                                awaited_key, joining, recorder, gpu, gpu_percent, gpu_memory,
                                                cpu_percent, memory, last_output, silent_for, step, rate, straggler,
                                                spawned, positions, gave_up, blocker, blocked_on, working, handling,
                                                exception, waiting, loading, metrics, gpu_throttled, profile)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoreWait, client, key, waited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NodeView, node_rank, name, pid, quiet_for, output_blocked, nccl_ras,
                                                store_waits, ranks, stepless_for, frames, pace, slow_ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(JobView, job, command, pid, uptime, phase, note, attempt, restarts,
                                                max_restarts, world_size, node_count, store_address, store_port, nodes,
                                                pace, metrics, log_folder, checkpoint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PollRequest, number, depth)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PollReply, number, node)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HangReport, headline, places, details, findings, fatal, lasted)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FailureExplained, finding, culprit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, rank, step, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reports, reports, node_rank, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReportsTaken, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointOffer, folder_inode)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointHoldings, node_rank, host, has_flag, names)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointChosen, checkpoint, has_unknown)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavePoll, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeSaves, number, node_rank, stepped_ago, has_finished, open, closed, interrupted,
                                   cut_off, failed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckpointSaved, checkpoint, took)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CutOffFile, path, host, rank, attempt)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FilesCutOff, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SignalRound, signal, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepsReached, round, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SignalStep, round, step)

std::string encode_peer_message(const PeerMessage& message) {
  return json_text(variant_to_json(message, {{"kind", message.index()}}), true);
}

std::optional<PeerMessage> decode_peer_message(std::string_view text) {
  try {
    const auto object = json::parse(text);
    return variant_from_json<PeerMessage>(object.at("kind"), object);
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

std::string encode_view(const JobView& job) {
  json object = job;
  object["version"] = kStatusVersion;
  return json_text(object, true);
}

std::optional<JobView> decode_view(std::string_view text) {
  try {
    return json::parse(text).get<JobView>();
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

void PeerChannel::send(To to, const PeerMessage& message, protocol::NodeId node) const {
  const auto text = encode_peer_message(message);
  for (std::size_t start = 0; start < text.size(); start += kPieceSize)
    send_(protocol::Post{to, node, text.substr(start, kPieceSize), static_cast<int>(start / kPieceSize),
                         start + kPieceSize < text.size()});
}

std::optional<PeerMessage> PeerChannel::receive(const protocol::Post& post) {
  Unfinished& message = unfinished_[post.node];
  if (post.piece == 0) message = {};
  if (post.piece != message.pieces) return std::nullopt;
  ++message.pieces;
  if (message.text.size() < kLongestMessage) message.text += post.text;
  return post.continues ? std::nullopt : decode_peer_message(unfinished_.extract(post.node).mapped().text);
}

}  // namespace ddp::launcher
