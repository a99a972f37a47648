#include "launcher/diagnosis/view.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "launcher/metrics/statistics.hpp"

namespace ddp::launcher {
namespace {

constexpr double kSlowShare = 0.8;  // Of the median rate.
constexpr double kMostLag = 2;      // In steps and in seconds. Nodes do not answer at the same instant.

/// A rank in backward may wait for its peers' gradients or be stuck in its own code, which on a GPU runs on another
/// thread. It is the latter if all its collectives have finished.
void correct_guessed_waits(JobView& job) {
  const auto is_in_a_call = [](const auto& entry) { return entry.second.starts_with("in "); };
  const auto behind = find_behind(job);
  for (auto& node : job.nodes) {
    for (auto& rank : node.ranks) {
      // Without a flight recorder, a rank that spins in NCCL shows only by being ahead.
      if (!behind.empty() && !behind.contains(rank.rank) && !rank.positions.empty()) rank.working = false;
      if (rank.waiting_in != "backward" || !behind.contains(rank.rank)) continue;
      if (std::ranges::any_of(rank.recorder, is_in_a_call)) continue;
      rank.waiting_in.clear();
      rank.inside = "in backward";
    }
  }
}

Metrics mean_metrics(const JobView& job) {
  std::map<std::string, std::vector<double>> values;
  for (const auto* rank : job.ranks()) {
    for (const auto& [name, value] : rank->metrics) values[name].push_back(value.value_or(NAN));
  }
  Metrics means;
  for (const auto& [name, each] : values) {
    const double mean = std::reduce(each.begin(), each.end()) / static_cast<double>(each.size());
    means[name] = std::isfinite(mean) ? std::optional(mean) : std::nullopt;
  }
  return means;
}

}  // namespace

std::string_view to_string(RankState state) {
  constexpr std::array<std::string_view, 8> kNames = {"starting", "running",  "sleeping", "blocked",
                                                      "stopped",  "debugger", "raised",   "exited"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::vector<const RankView*> JobView::ranks() const {
  std::vector<const RankView*> all;
  for (const auto& node : nodes) {
    for (const auto& rank : node.ranks) all.push_back(&rank);
  }
  return all;
}

std::vector<int> JobView::missing_nodes() const {
  std::set<int> missing;
  for (int node = 0; node < node_count; ++node) missing.insert(node);
  for (const auto& node : nodes) missing.erase(node.node_rank);
  return {missing.begin(), missing.end()};
}

void cross_reference(JobView& job) {
  std::ranges::sort(job.nodes, {}, &NodeView::node_rank);
  correct_guessed_waits(job);
  job.metrics = mean_metrics(job);
  std::set<int> slow_ranks;
  std::map<std::string, StoreWait> waits;
  for (auto& node : job.nodes) {
    if (node.pace) job.pace = node.pace;
    slow_ranks.insert(node.slow_ranks.begin(), node.slow_ranks.end());
    for (auto& wait : std::exchange(node.store_waits, {})) waits[wait.client] = wait;
  }
  std::vector<double> steps;
  std::vector<double> rates;
  for (const auto* rank : job.ranks()) {
    if (rank->step) steps.push_back(static_cast<double>(*rank->step));
    if (rank->rate) rates.push_back(*rank->rate);
  }
  const double usual_rate = median(rates);
  const double least_step = median(steps) - kMostLag * std::max(usual_rate, 1.0);

  for (auto& node : job.nodes) {
    for (auto& rank : node.ranks) {
      // Only ranks that do not wait for each other can differ in these.
      const bool is_behind = (rank.step && static_cast<double>(*rank.step) < least_step) ||
                             (rank.rate && *rank.rate < kSlowShare * usual_rate);
      rank.straggler = rank.state != RankState::exited && (is_behind || slow_ranks.contains(rank.rank));
      for (const auto& socket : rank.store_sockets) {
        const auto wait = waits.find(socket);
        if (wait == waits.end()) continue;
        rank.awaited_key = wait->second.key;
        // Where the main thread is known to be elsewhere, the wait is some other thread's.
        if (rank.waiting_in.empty() && !rank.inside.starts_with("in system call")) continue;
        if (rank.waiting_in.empty()) rank.waiting_in = "the store";
        rank.still_for = std::max(rank.still_for, wait->second.waited);
      }
    }
  }
}

std::string identify(const RankView& rank) {
  return fmt::format("rank {} ({}, pid {})", rank.rank, rank.host, rank.pid);
}

std::string whereabouts(const RankView& rank) {
  switch (rank.state) {
    case RankState::starting: return "starting";
    case RankState::exited:
      return fmt::format("exited with status {}{}{}", rank.exit_status.value_or(0), rank.place.empty() ? "" : " at ",
                         rank.place);
    case RankState::stopped: return "stopped by a signal";
    case RankState::raised:
      return fmt::format("raised, but has not exited{}{}", rank.place.empty() ? "" : ": ", rank.place);
    case RankState::debugger: return fmt::format("{}, in a debugger", rank.place);
    default: break;
  }
  const auto doing = rank.waiting_in.empty() ? rank.inside : "waiting in " + rank.waiting_in;
  return fmt::format("{}{}{}{}{}", rank.place, doing.empty() ? "" : ", ", doing,
                     rank.blocker == Blocker::child ? ", waiting for " + rank.blocked_on : "",
                     rank.state == RankState::blocked ? ", in uninterruptible sleep" : "");
}

std::vector<RankGroup> group_ranks(const Ranks& ranks, const std::function<std::string(const RankView&)>& text_of) {
  std::vector<RankGroup> groups;
  std::map<std::string, std::size_t> index;
  for (const auto* rank : ranks) {
    const auto [entry, is_new] = index.emplace(text_of(*rank), groups.size());
    if (is_new) groups.push_back({entry->first});
    groups[entry->second].ranks.push_back(rank);
  }
  std::ranges::stable_sort(groups, {}, [](const RankGroup& group) { return group.ranks.size(); });
  return groups;
}

Ranks select(const JobView& job, const std::function<bool(const RankView&)>& wanted) {
  auto ranks = job.ranks();
  std::erase_if(ranks, [&](const RankView* rank) { return !wanted(*rank); });
  return ranks;
}

Ranks in_state(const JobView& job, RankState state) {
  return select(job, [state](const RankView& rank) { return rank.state == state; });
}

Ranks waiting_for(const JobView& job, Duration at_least) {
  return select(job, [&](const RankView& rank) {
    // A server in RPC waits by design for as long as the job runs.
    return job.world_size > 1 && waits(rank) && rank.still_for >= to_seconds(at_least) &&
           rank.waiting_in != "an RPC call";
  });
}

bool waits(const RankView& rank) {
  return !rank.waiting_in.empty() && !rank.working &&
         (rank.state == RankState::running || rank.state == RankState::sleeping);
}

std::map<int, std::string> find_behind(const JobView& job) {
  std::map<std::string, std::map<std::int64_t, std::vector<int>>> groups;
  for (const auto* rank : job.ranks()) {
    for (const auto& [group, position] : rank->positions) groups[group][position].push_back(rank->rank);
  }
  std::map<int, std::string> behind;
  for (const auto& [group, ranks_by_position] : groups) {
    if (ranks_by_position.size() == 1) continue;
    for (const int rank : ranks_by_position.begin()->second) behind.emplace(rank, group);
  }
  return behind;
}

Ranks most_awaited(const JobView& job, Ranks suspects) {
  const auto behind = find_behind(job);
  const auto is_level = [&](const RankView* rank) { return !behind.contains(rank->rank); };
  const auto is_waiting = [](const RankView* rank) { return waits(*rank); };
  const bool all_wait = std::ranges::all_of(suspects, is_waiting);
  if (!all_wait) std::erase_if(suspects, is_waiting);
  if (all_wait || !std::ranges::all_of(suspects, is_level)) std::erase_if(suspects, is_level);
  return suspects;
}

std::string name_ranks(const Ranks& ranks) {
  std::vector<int> numbers;
  for (const auto* rank : ranks) numbers.push_back(rank->rank);
  return name_ranks(numbers);
}

std::string label(const Ranks& ranks) { return ranks.size() == 1 ? identify(*ranks.front()) : name_ranks(ranks); }

}  // namespace ddp::launcher
