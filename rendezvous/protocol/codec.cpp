#include "rendezvous/protocol/codec.hpp"

#include <algorithm>
#include <array>

#include "rendezvous/protocol/finding_json.hpp"
#include "rendezvous/store/wire_format.hpp"

namespace nlohmann {

template <>
struct adl_serializer<ddp::Duration> {
  static void to_json(json& out, ddp::Duration duration) { out = duration / std::chrono::microseconds(1); }
  static void from_json(const json& in, ddp::Duration& duration) {
    constexpr auto kLongest = std::chrono::years(10) / std::chrono::microseconds(1);  // Far from overflowing.
    duration = std::chrono::microseconds(std::clamp<std::int64_t>(in.get<std::int64_t>(), 0, kLongest));
  }
};

template <>
struct adl_serializer<ddp::TimePoint> {
  static void to_json(json& out, ddp::TimePoint time) { out = time.time_since_epoch().count(); }
  static void from_json(const json& in, ddp::TimePoint& time) {
    time = ddp::TimePoint(ddp::Duration(in.get<std::int64_t>()));
  }
};

}  // namespace nlohmann

namespace ddp {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ExitStatus, code, signal)
}

namespace ddp::membership {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, user, program, script, arguments, names_job)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeInfo, identity, name, pid, workers, role, workload, node_rank, scheduler_order,
                                   chosen_address, own_address, dialled_address, failed_networks, door, addresses)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, attempt, restarts, max_restarts, node_rank, node_count, first_rank,
                                   world_size, first_role_rank, role_size, own_address, failed_networks, store_address,
                                   store_port, launcher_hosts_store, leased)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WorkerFailure, rank, local_rank, host, pid, gpu, status, charge, findings, error,
                                   error_source, final_because, blames_peer, after_stop, age)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, first_failure, finished, failed, stopped, killed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, kind, exit_status, reason, signal, cause, others, restarts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobRules, min_nodes, max_nodes, max_restarts, max_restart_delay, join_timeout,
                                   last_call, keep_alive_interval, keep_alive_attempts, replaceable, elective)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contact, identity, name, address, port, votes, gone)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Charter, lineage, number, author, stage, total_votes, own_votes, contacts, elective,
                                   rules, next_attempt, restarts, verdict)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, protocol, job, name, nonce)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Challenge, nonce)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Response, proof)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Welcome, networks, caller, standalone, confined, proof)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Standing, self, role, leader, lineage, elective, eligible, standalone, training,
                                   reign, seniority, crashed_reign)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ping, sent, supports_until)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Confirm, charter, stage)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Admit, addresses)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OtherJob, job)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Refusal, reason, exit_status)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Done, attempt, outcome)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Join, node, number, rules, charters, ended_reigns, old_leases_left, is_current,
                                   has_waited, last, resumes, done)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoreOpened, attempt, port, launcher_hosts_store)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failing, attempt, blames_peer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Leave, signal, ends_job)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pong, ping_sent, lease, promise, supports_until, interval, attempt)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Notice, level, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenStore, attempt)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Start, assignment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stop, signal, after_failure, await_cause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AttemptOver, attempt, cause, reason, restarts, max_restarts, delay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(End, verdict)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Abort, attempt, node_rank, failure)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Withdraw, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Post, to, node, text, piece, continues)

namespace {

/// In the order of Message's alternatives.
constexpr std::array<std::string_view, std::variant_size_v<Message>> kTypes = {
    "hello",        "welcome", "other_job", "refusal", "join",     "ping",       "inquire",   "store_opened",
    "failing",      "done",    "leave",     "pong",    "notice",   "open_store", "start",     "stop",
    "attempt_over", "dropped", "end",       "abort",   "withdraw", "post",       "challenge", "response",
    "standing",     "charter", "confirm",   "admit",   "detach"};

constexpr std::size_t kHeaderSize = kFrameMagic.size() + sizeof(std::uint32_t);

/// No message has fractions, which the library would convert unchecked, or nests deeply.
bool check_piece(int depth, json::parse_event_t, const json& piece) {
  constexpr int kDeepest = 16;
  if (depth > kDeepest || piece.is_number_float()) throw BadMessage("a malformed message");
  return true;
}

// The state machines add, multiply and allocate by these numbers.

constexpr int kMostCounted = 1 << 30;

bool within(auto value, decltype(value) least, decltype(value) most) { return value >= least && value <= most; }

bool is_sane(const auto&) { return true; }

bool is_sane(const JobRules& rules) {
  return within(rules.max_nodes, 1, kMaxNodes) && within(rules.min_nodes, 1, rules.max_nodes) &&
         within(rules.keep_alive_attempts, 1, kMostKeepAliveAttempts) &&
         within(rules.keep_alive_interval, kShortestKeepAliveInterval, kLongestKeepAliveInterval);
}

bool is_sane(const Assignment& part) {
  return within(part.node_count, 1, kMaxNodes) && within(part.node_rank, 0, part.node_count - 1) &&
         within(part.attempt, 0, kMostCounted) && within(part.restarts, 0, kMostCounted) &&
         within(part.first_rank, 0, kMostCounted) && within(part.first_role_rank, 0, kMostCounted);
}

bool is_sane(const Start& start) { return is_sane(start.assignment); }

bool is_sane(const Charter& charter) {
  const auto has_sane_votes = [](const Contact& contact) { return within(contact.votes, 0, kCastingVotes); };
  return is_sane(charter.rules) && within(charter.number, 0, kMostCounted) &&
         within(charter.stage, Charter::Stage::drafted, Charter::Stage::enacted) &&
         within(charter.next_attempt, 0, kMostCounted) && within(charter.restarts, 0, kMostCounted) &&
         within(charter.own_votes, 0, kCastingVotes) && within(charter.total_votes, 0, kCastingVotes * kMaxNodes) &&
         std::ranges::all_of(charter.contacts, has_sane_votes);
}

bool is_sane(const Done& done) { return within(done.attempt, 0, kMostCounted); }

bool is_sane(const Join& join) {
  return is_sane(join.rules) && (!join.done || is_sane(*join.done)) &&
         (join.last ? is_sane(*join.last) : !join.resumes) &&
         std::ranges::all_of(join.charters, [](const Charter& charter) { return is_sane(charter); });
}

}  // namespace

std::string encode_frame(const Message& message) {
  const auto object = variant_to_json(message, {{"type", kTypes[message.index()]}});
  const auto text = object.dump(-1, ' ', false, json::error_handler_t::replace);
  return std::string(kFrameMagic) + store::encode(static_cast<std::uint32_t>(text.size())) + text;
}

bool survives_encoding(const std::string& text) {
  auto frame = encode_frame(OtherJob{text});
  return std::get<OtherJob>(*take_frame(frame)).job == text;
}

std::optional<Message> take_frame(std::string& buffer, std::size_t size_limit) {
  const std::string_view bytes = buffer;
  if (!kFrameMagic.starts_with(bytes.substr(0, kFrameMagic.size()))) throw BadMessage("another protocol");
  if (bytes.size() < kHeaderSize) return std::nullopt;
  const std::size_t size = store::decode<std::uint32_t>(bytes.substr(kFrameMagic.size()));
  if (size > size_limit) throw BadMessage("an oversized message");
  if (bytes.size() < kHeaderSize + size) return std::nullopt;
  try {
    const auto object = json::parse(bytes.substr(kHeaderSize, size), check_piece);
    buffer.erase(0, kHeaderSize + size);
    const auto* type = std::ranges::find(kTypes, object.at("type").get<std::string>());
    if (type == kTypes.end()) throw BadMessage("a message of an unknown type");
    auto message = variant_from_json<Message>(static_cast<std::size_t>(type - kTypes.begin()), object);
    if (!std::visit([](const auto& body) { return is_sane(body); }, *message)) throw BadMessage("impossible numbers");
    return message;
  } catch (const json::exception&) {
    throw BadMessage("a malformed message");
  }
}

}  // namespace ddp::membership
