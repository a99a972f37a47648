#include "collectives/core/failure.hpp"

#include <map>
#include <set>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

using NoteByRank = std::map<int, const FailureNote*>;

bool is_first_hand(const FailureNote& note, const NoteByRank& posted) {
  const auto& failure = note.failure;
  if (failure.type != Failure::Type::lost) return failure.type == Failure::Type::mismatch;
  return failure.ranks.empty() || failure.ranks[0] == note.rank || !posted.contains(failure.ranks[0]);
}

std::optional<Failure> find_mismatch(const std::vector<FailureNote>& notes, const RankTable& rank_table) {
  std::map<std::pair<Memory, std::uint64_t>, const FailureNote*> first_at;
  for (const auto& note : notes) {
    const auto& call = note.call;
    if (call.signature.is_message() || call.signature.kind == Kind::watch) continue;
    const FailureNote& first = *first_at.try_emplace({call.signature.memory, call.sequence}, &note).first->second;
    if (first.call.signature != call.signature) {
      return Failure::mismatch(rank_table, first.rank, first.call, note.rank, call);
    }
  }
  return std::nullopt;
}

/// The ranks without a note that this rank waits for, directly or through others.
std::vector<int> silent_ranks(const NoteByRank& posted, const RankTable& rank_table) {
  std::set<int> reached{rank_table.rank};
  for (std::vector<int> open{rank_table.rank}; !open.empty();) {
    const auto found = posted.find(open.back());
    open.pop_back();
    if (found == posted.end()) continue;
    const auto& awaited = found->second->failure.ranks;
    for (int rank = 0; awaited.empty() && rank < rank_table.size(); ++rank) reached.insert(rank);
    for (const int rank : awaited) {
      if (reached.insert(rank).second) open.push_back(rank);
    }
  }
  std::erase_if(reached, [&](int rank) { return posted.contains(rank); });
  return {reached.begin(), reached.end()};
}

}  // namespace

Failure Failure::lost(const RankTable& rank_table, int rank, std::string_view how) {
  return {Type::lost, {rank}, fmt::format("lost peer {}: {}", rank_table.name({rank}), how)};
}

Failure Failure::timeout(const RankTable& rank_table, std::vector<int> awaited, Duration allowed) {
  auto cause = fmt::format("timed out after {} waiting for {}; if that is only slowness, raise DDP_TIMEOUT",
                           format_duration(allowed), awaited.empty() ? "its peers" : rank_table.name(awaited));
  return {Type::timeout, std::move(awaited), std::move(cause)};
}

Failure Failure::mismatch(const RankTable& rank_table, int rank, const CallRecord& call, int other_rank,
                          const CallRecord& other_call) {
  if (other_rank < rank) return mismatch(rank_table, other_rank, other_call, rank, call);
  return {Type::mismatch,
          {rank, other_rank},
          fmt::format("the ranks made different calls\n  {}: {}\n  {}: {}", rank_table.short_name(rank), describe(call),
                      rank_table.short_name(other_rank), describe(other_call))};
}

Failure Failure::uneven(const RankTable& rank_table, const CallRecord& call, int sender, std::uint64_t sent_bytes,
                        std::uint64_t expected_bytes) {
  const std::size_t element = size_of(call.signature.type);
  return {Type::mismatch,
          {std::min(sender, rank_table.rank), std::max(sender, rank_table.rank)},
          fmt::format("the ranks gave different counts to {}: {} sends {}, and {} expects {} from it", describe(call),
                      rank_table.short_name(sender), count_of(static_cast<long long>(sent_bytes / element), "element"),
                      rank_table.short_name(rank_table.rank), expected_bytes / element)};
}

Failure Failure::as_seen_by_peers(const RankTable& rank_table) const {
  return type == Type::own ? lost(rank_table, rank_table.rank, fmt::format("it gave up: {}", cause)) : *this;
}

void Failure::write(Writer& writer) const {
  writer.value(type).text(cause).value<std::uint64_t>(ranks.size());
  for (const int rank : ranks) writer.value(rank);
}

Failure Failure::read(Reader& reader) {
  Failure failure{.type = reader.value<Type>(), .cause = reader.text()};
  for (auto left = reader.value<std::uint64_t>(); left > 0; --left) failure.ranks.push_back(reader.value<int>());
  return failure;
}

std::string error_prefix(const Request& request, const RankTable& rank_table) {
  return fmt::format("{} at {} on {}{}: ", to_string(request.signature.kind), place_of(CallRecord(request)),
                     rank_table.short_name(rank_table.rank), rank_table.group.empty() ? "" : " in " + rank_table.group);
}

void throw_public(const Failure& failure, const Request& request, const RankTable& rank_table) {
  const auto message = error_prefix(request, rank_table) + failure.cause;
  const std::string operation(to_string(request.signature.kind));
  switch (failure.type) {
    case Failure::Type::lost: throw PeerLostError(message, operation, failure.ranks);
    case Failure::Type::timeout: throw TimeoutError(message, operation, failure.ranks);
    case Failure::Type::mismatch: throw MismatchError(message, operation, failure.ranks);
    case Failure::Type::own: break;
  }
  throw CommunicationError(message, operation, failure.ranks);
}

Failure Health::fail(Failure failure) {
  const std::lock_guard lock(mutex_);
  if (!failed()) {
    failure_ = std::move(failure);
    failed_.store(true, std::memory_order_release);
  }
  return failure_;
}

RootCause find_root_cause(const std::vector<FailureNote>& notes, const RankTable& rank_table) {
  const Duration timeout = notes.front().timeout;  // The later ranks may only have joined in.
  NoteByRank posted;
  for (const auto& note : notes) posted.try_emplace(note.rank, &note);
  for (const auto& note : notes) {
    if (is_first_hand(note, posted)) return {note.failure, true};
  }
  if (auto mismatch = find_mismatch(notes, rank_table)) return {*mismatch, true};
  if (auto silent = silent_ranks(posted, rank_table); !silent.empty()) {
    return {Failure::timeout(rank_table, std::move(silent), timeout), false};
  }
  auto cause = fmt::format(
      "timed out after {} with the ranks waiting for each other: their calls do not match (DDP_CHECK_CALLS=1 compares "
      "them), or the network or a GPU is stuck",
      format_duration(timeout));
  constexpr std::size_t kMostShown = 4;
  for (const auto& note : std::span(notes).first(std::min(notes.size(), kMostShown))) {
    cause += fmt::format("\n  {}: {}", rank_table.short_name(note.rank), describe(note.call));
  }
  return {{Failure::Type::timeout, {}, cause}, true};
}

}  // namespace ddp::detail
