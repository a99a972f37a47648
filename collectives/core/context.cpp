#include "collectives/core/context.hpp"

#include <cstdio>
#include <thread>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

constexpr const char* kFailures = "failures";
constexpr Duration kNotePollInterval = 500ms;
constexpr Duration kRollCall = 4 * kNotePollInterval;

std::vector<FailureNote> decode_notes(const std::string& bytes) {
  std::vector<FailureNote> notes;
  for (Reader reader(bytes); !reader.at_end();) {
    notes.push_back({reader.value<int>(), reader.value<CallRecord>(), reader.value<Duration>(), Failure::read(reader)});
  }
  return notes;
}

}  // namespace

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
  return health.fail(cause);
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
