#include "collectives/core/context.hpp"

#include <cstdio>
#include <thread>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

constexpr const char* kFailures = "failures";
constexpr Duration kNotePollInterval = 500ms;
constexpr Duration kLongWait = 10s;
constexpr Duration kRollCall = 4 * kNotePollInterval;

std::vector<FailureNote> decode_notes(const std::string& bytes) {
  std::vector<FailureNote> notes;
  for (Reader reader(bytes); !reader.at_end();) {
    notes.push_back({reader.value<int>(), reader.value<CallRecord>(), reader.value<Duration>(), Failure::read(reader)});
  }
  return notes;
}

struct WaitNote {
  std::string group;
  std::string call;
  /// The first of the ranks that it waits for, by world rank, if it can tell.
  int awaited = kNoRank;
  std::string awaited_name;
};

std::optional<WaitNote> read_wait_note(NoteStore& store, int world_rank) {
  const auto bytes = store.read_wait(world_rank);
  if (bytes.empty()) return std::nullopt;
  Reader reader(bytes);
  return WaitNote{reader.text(), reader.text(), reader.value<int>(), reader.text()};
}

/// One line for each step from rank to rank, as far as the waits go on.
std::string follow_waits(NoteStore& store, const RankTable& rank_table, int first) {
  constexpr int kMostSteps = 4;
  const int self = rank_table.member(rank_table.rank).world_rank;
  std::string lines;
  int rank = rank_table.member(first).world_rank;
  for (int step = 0; step < kMostSteps && rank != self && rank != kNoRank; ++step) {
    const auto note = read_wait_note(store, rank);
    if (!note || (step == 0 && note->group == rank_table.group)) break;
    lines += fmt::format("\n  world rank {} was in {} in {}, waiting for {}", rank, note->call,
                         note->group.empty() ? "the world" : note->group, note->awaited_name);
    rank = note->awaited;
  }
  return lines;
}

}  // namespace

Failure GroupContext::fail(Failure failure) {
  const bool is_absence = failure.type == Failure::Type::timeout || failure.type == Failure::Type::lost;
  const bool is_followed = contains(failure.cause, "\n");
  if (note_store && !health.failed() && is_absence && !is_followed && !failure.ranks.empty())
    failure.cause += follow_waits(*note_store, rank_table, failure.ranks.front());
  return health.fail(std::move(failure));
}

void GroupContext::note_wait(const Request& request, const std::vector<int>& awaited) {
  if (!note_store || wait_is_noted_.exchange(true)) return;
  Writer note;
  note.text(rank_table.group).text(describe(CallRecord(request)));
  if (awaited.empty()) {
    note.value(kNoRank).text("its peers");
  } else {
    const RankInfo& first = rank_table.member(awaited.front());
    note.value(first.world_rank)
        .text(fmt::format("world rank {} ({}, pid {})", first.world_rank, first.host, first.pid));
  }
  note_store->set_wait(note.bytes());
}

void GroupContext::end_wait() {
  if (!wait_is_noted_.load(std::memory_order_relaxed)) return;
  wait_is_noted_ = false;
  note_store->set_wait({});
}

Failure GroupContext::settle(const Failure& seen, const Request& request) {
  const std::lock_guard lock(settling_);
  if (!note_store || posted_) return health.fail(seen);
  posted_ = true;

  const FailureNote own{rank_table.rank, CallRecord(request), request.timeout, seen.as_seen_by_peers(rank_table)};
  Writer writer;
  own.failure.write(writer.value(own.rank).value(own.call).value(own.timeout));
  note_store->append(kFailures, writer.bytes());

  auto cause = seen;
  for (const auto deadline = Clock::now() + kRollCall; !health.failed(); std::this_thread::sleep_for(kTick)) {
    const auto notes = decode_notes(note_store->read(kFailures));
    if (notes.empty()) break;  // The store is gone.
    const auto root_cause = find_root_cause(notes, rank_table);
    if (root_cause.failure.cause != own.failure.cause || seen.type != Failure::Type::own) cause = root_cause.failure;
    if (root_cause.settled || Clock::now() >= deadline) break;
  }
  return fail(cause);
}

bool GroupContext::peer_has_failed() {
  const auto now = Clock::now();
  if (!note_store || now < next_note_poll_.load()) return false;
  next_note_poll_ = now + kNotePollInterval;
  return !note_store->read(kFailures).empty();
}

void WaitDeadline::check(const std::vector<int>& awaited) const {
  context_.health.check();
  const auto& rank_table = context_.rank_table;
  const auto so_far = waited();
  if (so_far >= request_.timeout) throw Failure::timeout(rank_table, awaited, request_.timeout);
  if (so_far >= std::min(request_.timeout / 2, kLongWait)) context_.note_wait(request_, awaited);
  if (auto limit = context_.warn_after_.load();
      so_far >= limit && context_.warn_after_.compare_exchange_strong(limit, 2 * limit)) {
    warn(fmt::format("{}waiting for {} after {}", error_prefix(request_, rank_table),
                     awaited.empty() ? "its peers" : rank_table.name(awaited), format_duration(limit)));
  }
}

void WaitDeadline::check_with_peers(const std::vector<int>& awaited) const {
  check(awaited);
  // Short waits, which are all of a healthy job's, never touch the store.
  if (waited() >= kNotePollInterval && context_.peer_has_failed()) {
    throw Failure::timeout(context_.rank_table, awaited, request_.timeout);
  }
}

void warn(const std::string& text) { std::fprintf(stderr, "ddp: %s\n", text.c_str()); }

}  // namespace ddp::detail
