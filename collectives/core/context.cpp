#include "collectives/core/context.hpp"

#include <algorithm>
#include <cstdio>
#include <thread>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

using namespace std::chrono_literals;

constexpr const char* kFailures = "failures";
constexpr Duration kBoardPollInterval = 500ms;
constexpr Duration kRollCall = 4 * kBoardPollInterval;

std::vector<Notice> decode_notices(const std::string& bytes) {
  std::vector<Notice> notices;
  for (Reader reader(bytes); !reader.at_end();) {
    notices.push_back(
        {reader.value<int>(), reader.value<CallRecord>(), reader.value<Duration>(), Failure::read(reader)});
  }
  return notices;
}

}  // namespace

Failure GroupContext::settle(const Failure& seen, const Request& request) {
  const std::lock_guard lock(settling_);
  if (!board || std::exchange(posted_, true)) return health.fail(seen);

  const Notice own{roster.rank, CallRecord(request), request.timeout, seen.as_seen_by_peers(roster)};
  Writer writer;
  own.failure.write(writer.value(own.rank).value(own.call).value(own.timeout));
  board->append(kFailures, writer.bytes());

  auto cause = seen;
  for (const auto deadline = Clock::now() + kRollCall; !health.failed(); std::this_thread::sleep_for(kTick)) {
    const auto notices = decode_notices(board->read(kFailures));
    if (notices.empty()) break;  // The store is gone.
    const auto verdict = judge(notices, roster);
    if (verdict.failure.cause != own.failure.cause || seen.type != Failure::Type::own) cause = verdict.failure;
    if (verdict.settled || Clock::now() >= deadline) break;
  }
  return health.fail(cause);
}

bool GroupContext::alarm_raised() {
  const auto now = Clock::now();
  if (!board || now < next_board_poll_.load()) return false;
  next_board_poll_ = now + kBoardPollInterval;
  return !board->read(kFailures).empty();
}

void Patience::check(const std::vector<int>& awaited) const {
  context_.health.check();
  const auto& roster = context_.roster;
  const auto so_far = waited();
  if (so_far >= request_.timeout) throw Failure::timeout(roster, awaited, request_.timeout);
  if (auto limit = context_.remark_after_.load();
      so_far >= limit && context_.remark_after_.compare_exchange_strong(limit, 2 * limit)) {
    remark(concat(error_prefix(request_, roster), "waiting for ", awaited.empty() ? "its peers" : roster.name(awaited),
                  " after ", limit));
  }
}

void Patience::check_with_board(const std::vector<int>& awaited) const {
  check(awaited);
  // Short waits, which are all of a healthy job's, never touch the store.
  if (waited() >= kBoardPollInterval && context_.alarm_raised()) {
    throw Failure::timeout(context_.roster, awaited, request_.timeout);
  }
}

void remark(const std::string& text) { std::fprintf(stderr, "ddp: %s\n", text.c_str()); }

}  // namespace ddp::detail
