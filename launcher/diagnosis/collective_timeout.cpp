#include "launcher/diagnosis/collective_timeout.hpp"

#include <algorithm>

namespace ddp::launcher {
namespace {

constexpr const char* kTimeoutRule = "collective_timeout";
constexpr std::size_t kMostPlacesOfLatecomers = 3;

/// As the Python hook names it. PyTorch writes "PG GUID 0(default_pg)" or "PG GUID 3(undefined)".
std::string group_in(std::string_view error) {
  const auto number = text_after(error, "PG GUID ", "( ");
  if (number.empty()) return {};
  return contains(text_after(error, "PG GUID ", " "), "(default_pg)") ? "default_pg" : fmt::format("group {}", number);
}

std::string places_of(const Ranks& ranks) {
  std::vector<std::string> places;
  for (const auto& [text, there] : group_ranks(ranks, whereabouts)) {
    const bool has_exited = there.front()->state == RankState::exited;
    const auto* verb = has_exited ? "had" : there.size() == 1 ? "was" : "were";
    places.push_back(
        fmt::format("{} {}{} {}", label(there), verb, has_exited || text.starts_with("after ") ? "" : " at", text));
  }
  return list_some(std::move(places), kMostPlacesOfLatecomers);
}

/// "barrier at a.cpp:9 on rank 0: timed out after 4 s waiting for rank 1 (host, pid 7); ...", as collectives/core
/// writes it. The lines after it may follow that rank's own wait.
std::optional<CollectiveTimeout> parse_library_timeout(std::string_view error) {
  constexpr std::string_view kTimedOut = ": timed out after ";
  const auto found = error.rfind(kTimedOut);
  if (found == std::string_view::npos) return std::nullopt;
  const auto line = error.substr(0, found).substr(error.rfind('\n', found) + 1);
  const auto cause = error.substr(found);
  const auto before_place = line.substr(0, line.find(" at "));
  const auto amount = text_after(cause, kTimedOut, " ");
  double limit = 0;
  std::from_chars(amount.begin(), amount.end(), limit);
  const bool is_sane = limit > 0 && limit < 1e9;
  if (before_place == line || !contains(line, " on rank ") || !is_sane) return std::nullopt;
  if (cause.substr(kTimedOut.size() + amount.size()).starts_with(" ms")) limit /= 1000;

  CollectiveTimeout timeout{.call = std::string(before_place.substr(before_place.rfind(' ') + 1)),
                            .limit = std::chrono::round<Duration>(std::chrono::duration<double>(limit)),
                            .how_to_wait_longer = "raise DDP_TIMEOUT"};
  if (const auto group = text_after(line, " in group ", ",)"); !group.empty())
    timeout.call += fmt::format(" of group {})", group);
  timeout.may_be_any_rank = !contains(line, " in group ") && !contains(cause, "waiting for each other");
  const auto last_wait = cause.substr(std::min(cause.rfind(" waiting for "), cause.size()));
  const auto whom = text_after(last_wait, " waiting for ", ";");
  timeout.awaited = parse_integer<int>(text_after(whom, contains(whom, "world rank ") ? "world rank " : "rank ", ", "));
  return timeout;
}

}  // namespace

std::optional<CollectiveTimeout> parse_timeout(std::string_view error) {
  const auto milliseconds = [&](std::string_view start) {
    return parse_integer<std::int32_t>(text_after(error, start, ")m"));
  };
  if (const auto limit = milliseconds("Timeout(ms)="); limit && contains(error, kWatchdogTimeout)) {
    const auto call = fmt::format("{} #{}", text_after(error, "OpType=", ",)"), text_after(error, "SeqNum=", ",)"));
    return CollectiveTimeout{call, std::chrono::milliseconds(*limit), group_in(error)};
  }
  if (const auto limit = milliseconds("Timed out waiting "); limit && contains(error, " operation to complete"))
    return CollectiveTimeout{"a collective", std::chrono::milliseconds(*limit)};
  return parse_library_timeout(error);
}

/// Those that have neither waited nor failed. If some are known members of the group, or are behind, the rest have no
/// part in this.
Ranks find_latecomers(const JobView& job, int reporter, const CollectiveTimeout& timeout) {
  const auto is_suspect = [&](const RankView& rank) {
    return rank.rank != reporter && !rank.gave_up && rank.exit_status.value_or(0) == 0;
  };
  const auto members = select(job, [&](const RankView& rank) {
    return is_suspect(rank) && !waits(rank) && (rank.rank == timeout.awaited || rank.positions.contains(timeout.group));
  });
  return most_awaited(job, members.empty() && timeout.may_be_any_rank ? select(job, is_suspect) : members);
}

protocol::Finding explain_timeout(const CollectiveTimeout& timeout, int rank, const JobView& job) {
  const auto gave_up = fmt::format("rank {} gave it up after {}", rank, format_duration(timeout.limit));
  if (const auto late = find_latecomers(job, rank, timeout); !late.empty()) {
    const bool all_exited =
        std::ranges::all_of(late, [](const RankView* each) { return each->exit_status.has_value(); });
    return {kTimeoutRule,
            fmt::format("{}{} never arrived at {}", late.size() == 1 ? "" : "one or more of ", name_ranks(late),
                        timeout.call),
            fmt::format("{}, when {}", gave_up, places_of(late)),
            all_exited ? "make every rank take the same number of steps; look for uneven data or an early return"
                       : fmt::format("see why it skips the call or is stuck there; if it is only slow, {}",
                                     timeout.how_to_wait_longer),
            true};
  }
  if (job.nodes.empty() || !job.missing_nodes().empty()) {
    return {kTimeoutRule, fmt::format("{} did not finish: a rank never arrived, or a node was cut off", timeout.call),
            fmt::format("{}, and not every node said where its ranks were", gave_up),
            "read the other nodes' output, and run `ddplaunch doctor --collectives` on the same nodes", true};
  }
  return {kTimeoutRule,
          fmt::format("{} did not finish: the calls differ, or the network or a GPU is stuck", timeout.call),
          fmt::format("{}, and no rank was seen to be missing", gave_up),
          "compare the ranks' calls and shapes, and run `ddplaunch doctor --collectives` on the same nodes", true};
}

}  // namespace ddp::launcher
