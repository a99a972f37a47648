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

/// A field's key is its name, except for these, which the protocol's version fixes.
constexpr const char* wire_key(const char* field) {
  constexpr std::pair<std::string_view, const char*> kOtherKeys[] = {
      {"configuration", "charter"},      {"configurations", "charters"},  {"incarnation", "lineage"}, {"term", "reign"},
      {"crashed_term", "crashed_reign"}, {"ended_terms", "ended_reigns"}, {"listen_port", "door"}};
  for (const auto& [name, key] : kOtherKeys) {
    if (name == field) return key;
  }
  return field;
}

#define DDP_WRITE_FIELD(field) out[wire_key(#field)] = value.field;
#define DDP_READ_FIELD(field) in.at(wire_key(#field)).get_to(value.field);
#define DDP_WIRE_FIELDS(Type, ...)                                                                                  \
  inline void to_json(nlohmann::json& out, const Type& value) { NLOHMANN_JSON_PASTE(DDP_WRITE_FIELD, __VA_ARGS__) } \
  inline void from_json(const nlohmann::json& in, Type& value) { NLOHMANN_JSON_PASTE(DDP_READ_FIELD, __VA_ARGS__) }

DDP_WIRE_FIELDS(ExitStatus, code, signal)

}  // namespace ddp

namespace ddp::protocol {

using nlohmann::json;

DDP_WIRE_FIELDS(Workload, user, program, script, arguments, names_job)
DDP_WIRE_FIELDS(NodeInfo, identity, name, pid, workers, role, workload, node_rank, scheduler_order, chosen_address,
                own_address, dialled_address, failed_networks, listen_port, addresses)
DDP_WIRE_FIELDS(Assignment, attempt, restarts, max_restarts, node_rank, node_count, first_rank, world_size,
                first_role_rank, role_size, own_address, failed_networks, store_address, store_port,
                launcher_hosts_store, leased)

DDP_WIRE_FIELDS(WorkerFailure, rank, local_rank, host, pid, gpu, status, charge, findings, error, error_source,
                final_because, blames_peer, after_stop, age)
DDP_WIRE_FIELDS(Outcome, first_failure, finished, failed, stopped, killed, handled_error)
DDP_WIRE_FIELDS(Verdict, kind, exit_status, reason, signal, cause, others, restarts)
DDP_WIRE_FIELDS(JobRules, min_nodes, max_nodes, max_restarts, max_restart_delay, hold, join_timeout, last_call,
                keep_alive_interval, keep_alive_attempts, replaceable, elective)
DDP_WIRE_FIELDS(Contact, identity, name, address, port, votes, gone)
DDP_WIRE_FIELDS(Configuration, incarnation, number, author, stage, total_votes, own_votes, contacts, elective, rules,
                next_attempt, restarts, verdict)
DDP_WIRE_FIELDS(Hello, protocol, job, name, nonce)
DDP_WIRE_FIELDS(Challenge, nonce)
DDP_WIRE_FIELDS(Response, proof)
DDP_WIRE_FIELDS(Welcome, networks, caller, standalone, confined, proof)
DDP_WIRE_FIELDS(PeerStatus, self, role, leader, incarnation, elective, eligible, standalone, training, term, seniority,
                crashed_term)
DDP_WIRE_FIELDS(Ping, sent, supports_until)
DDP_WIRE_FIELDS(Confirm, configuration, stage)
DDP_WIRE_FIELDS(Admit, addresses)
DDP_WIRE_FIELDS(OtherJob, job)
DDP_WIRE_FIELDS(Refusal, reason, exit_status)
DDP_WIRE_FIELDS(Done, attempt, outcome)
DDP_WIRE_FIELDS(Join, node, number, rules, configurations, ended_terms, old_leases_left, is_current, has_waited, last,
                resumes, done)
DDP_WIRE_FIELDS(StoreOpened, attempt, port, launcher_hosts_store)
DDP_WIRE_FIELDS(Failing, attempt, blames_peer)
DDP_WIRE_FIELDS(Leave, signal, ends_job)
DDP_WIRE_FIELDS(Pong, ping_sent, lease, promise, supports_until, interval, attempt)
DDP_WIRE_FIELDS(Notice, level, text)
DDP_WIRE_FIELDS(OpenStore, attempt)
DDP_WIRE_FIELDS(Start, assignment)
DDP_WIRE_FIELDS(Stop, signal, after_failure, await_cause)
DDP_WIRE_FIELDS(AttemptOver, attempt, cause, reason, restarts, max_restarts, delay, held)
DDP_WIRE_FIELDS(End, verdict)
DDP_WIRE_FIELDS(Abort, attempt, node_rank, failure)
DDP_WIRE_FIELDS(Withdraw, reason)
DDP_WIRE_FIELDS(Restart, attempt, reason)
DDP_WIRE_FIELDS(Post, to, node, text, piece, continues)

namespace {

/// In the order of Message's alternatives.
constexpr std::array<std::string_view, std::variant_size_v<Message>> kTypes = {
    "hello",        "welcome", "other_job", "refusal", "join",     "ping",       "inquire",   "store_opened",
    "failing",      "done",    "leave",     "pong",    "notice",   "open_store", "start",     "stop",
    "attempt_over", "dropped", "end",       "abort",   "withdraw", "post",       "challenge", "response",
    "standing",     "charter", "confirm",   "admit",   "detach",   "restart"};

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

bool is_sane(const Configuration& configuration) {
  const auto has_sane_votes = [](const Contact& contact) { return within(contact.votes, 0, kCastingVotes); };
  return is_sane(configuration.rules) && within(configuration.number, 0, kMostCounted) &&
         within(configuration.stage, Configuration::Stage::drafted, Configuration::Stage::enacted) &&
         within(configuration.next_attempt, 0, kMostCounted) && within(configuration.restarts, 0, kMostCounted) &&
         within(configuration.own_votes, 0, kCastingVotes) &&
         within(configuration.total_votes, 0, kCastingVotes * kMaxNodes) &&
         std::ranges::all_of(configuration.contacts, has_sane_votes);
}

bool is_sane(const Done& done) { return within(done.attempt, 0, kMostCounted); }

bool is_sane(const Join& join) {
  return is_sane(join.rules) && (!join.done || is_sane(*join.done)) &&
         (join.last ? is_sane(*join.last) : !join.resumes) &&
         std::ranges::all_of(join.configurations,
                             [](const Configuration& configuration) { return is_sane(configuration); });
}

}  // namespace

std::string encode_frame(const Message& message) {
  const auto text = json_text(variant_to_json(message, {{"type", kTypes[message.index()]}}));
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

}  // namespace ddp::protocol
