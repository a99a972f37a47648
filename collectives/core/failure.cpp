#include "collectives/core/failure.hpp"

#include <map>
#include <set>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

using NoticeByRank = std::map<int, const Notice*>;

bool is_first_hand(const Notice& notice, const NoticeByRank& posted) {
  const auto& failure = notice.failure;
  if (failure.type != Failure::Type::lost) return failure.type == Failure::Type::mismatch;
  return failure.ranks.empty() || failure.ranks[0] == notice.rank || !posted.contains(failure.ranks[0]);
}

std::optional<Failure> find_mismatch(const std::vector<Notice>& notices, const Roster& roster) {
  std::map<std::pair<Memory, std::uint64_t>, const Notice*> first_at;
  for (const auto& notice : notices) {
    const auto& call = notice.call;
    if (call.signature.is_message()) continue;
    const Notice& first = *first_at.try_emplace({call.signature.memory, call.sequence}, &notice).first->second;
    if (first.call.signature != call.signature) {
      return Failure::mismatch(roster, first.rank, first.call, notice.rank, call);
    }
  }
  return std::nullopt;
}

/// The ranks without a notice that this rank waits for, directly or through others.
std::vector<int> silent_ranks(const NoticeByRank& posted, const Roster& roster) {
  std::set<int> reached{roster.rank};
  for (std::vector<int> open{roster.rank}; !open.empty();) {
    const auto found = posted.find(open.back());
    open.pop_back();
    if (found == posted.end()) continue;
    const auto& awaited = found->second->failure.ranks;
    for (int rank = 0; awaited.empty() && rank < roster.size(); ++rank) reached.insert(rank);
    for (const int rank : awaited) {
      if (reached.insert(rank).second) open.push_back(rank);
    }
  }
  std::erase_if(reached, [&](int rank) { return posted.contains(rank); });
  return {reached.begin(), reached.end()};
}

}  // namespace

Failure Failure::lost(const Roster& roster, int rank, std::string_view how) {
  return {Type::lost, {rank}, concat("lost peer ", roster.name({rank}), ": ", how)};
}

Failure Failure::timeout(const Roster& roster, std::vector<int> awaited, Duration allowed) {
  auto cause =
      concat("timed out after ", allowed, " waiting for ", awaited.empty() ? "its peers" : roster.name(awaited),
             "; if that is only slowness, raise DDP_TIMEOUT");
  return {Type::timeout, std::move(awaited), std::move(cause)};
}

Failure Failure::mismatch(const Roster& roster, int rank, const CallRecord& call, int other_rank,
                          const CallRecord& other_call) {
  if (other_rank < rank) return mismatch(roster, other_rank, other_call, rank, call);
  return {Type::mismatch,
          {rank, other_rank},
          concat("the ranks made different calls\n  ", roster.short_name(rank), ": ", describe(call), "\n  ",
                 roster.short_name(other_rank), ": ", describe(other_call))};
}

Failure Failure::as_seen_by_peers(const Roster& roster) const {
  return type == Type::own ? lost(roster, roster.rank, concat("it gave up: ", cause)) : *this;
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

std::string error_prefix(const Request& request, const Roster& roster) {
  return concat(to_string(request.signature.kind), " at ", place_of(CallRecord(request)), " on ",
                roster.short_name(roster.rank), ": ");
}

void throw_public(const Failure& failure, const Request& request, const Roster& roster) {
  const auto message = error_prefix(request, roster) + failure.cause;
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

Verdict judge(const std::vector<Notice>& notices, const Roster& roster) {
  const Duration timeout = notices.front().timeout;  // The later ranks may only have joined in.
  NoticeByRank posted;
  for (const auto& notice : notices) posted.try_emplace(notice.rank, &notice);
  for (const auto& notice : notices) {
    if (is_first_hand(notice, posted)) return {notice.failure, true};
  }
  if (auto mismatch = find_mismatch(notices, roster)) return {*mismatch, true};
  if (auto silent = silent_ranks(posted, roster); !silent.empty()) {
    return {Failure::timeout(roster, std::move(silent), timeout), false};
  }
  auto cause = concat("timed out after ", timeout,
                      " with the ranks waiting for each other: their calls do not match (DDP_CHECK_CALLS=1 compares "
                      "them), or the network or a GPU is stuck");
  constexpr std::size_t kMostShown = 4;
  for (const auto& notice : std::span(notices).first(std::min(notices.size(), kMostShown))) {
    cause += concat("\n  ", roster.short_name(notice.rank), ": ", describe(notice.call));
  }
  return {{Failure::Type::timeout, {}, cause}, true};
}

}  // namespace ddp::detail
