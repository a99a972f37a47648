#include "launcher/monitor/peer_messages.hpp"

#include "rendezvous/protocol/finding_json.hpp"

namespace ddp::launcher {

using nlohmann::json;

static void to_json(json& out, RankState state) { out = to_string(state); }
static void from_json(const json& in, RankState& state) {
  state = RankState::exited;
  while (state != RankState::starting && to_string(state) != in.get<std::string>())
    state = static_cast<RankState>(static_cast<int>(state) - 1);
}

// A status client may be older or newer than the launcher that it asks.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RankView, rank, local_rank, host, pid, state, exit_status, place,
                                                waiting_in, inside, still_for, stack, error, joined, store_sockets,
                                                awaited_key, joining, recorder, gpu, gpu_percent, gpu_memory,
                                                cpu_percent, memory, last_output, silent_for, step, rate, straggler,
                                                spawned)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoreWait, client, key, waited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NodeView, node_rank, name, pid, quiet_for, output_blocked, nccl_ras,
                                                store_waits, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(JobView, job, command, pid, uptime, phase, message, attempt, restarts,
                                                max_restarts, world_size, node_count, store_address, store_port, nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PollRequest, number, depth)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PollReply, number, node)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HangReport, headline, places, details, findings, fatal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, rank, step, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reports, reports, node_rank, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReportsTaken, count)

namespace {

std::string dump(const json& value) { return value.dump(-1, ' ', true, json::error_handler_t::replace); }

}  // namespace

std::string encode_peer_message(const PeerMessage& message) {
  return dump(variant_to_json(message, {{"kind", message.index()}}));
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
  return dump(object);
}

std::optional<JobView> decode_view(std::string_view text) {
  try {
    return json::parse(text).get<JobView>();
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

}  // namespace ddp::launcher
