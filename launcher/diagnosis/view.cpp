#include "launcher/diagnosis/view.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

namespace ddp::launcher {
namespace {

constexpr double kSlowShare = 0.8;  // Of the median rate.
constexpr double kMostLag = 2;      // In steps and in seconds. Nodes do not answer at the same instant.

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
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
  std::map<std::string, StoreWait> waits;
  for (auto& node : job.nodes) {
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
      rank.straggler =
          rank.state != RankState::exited && ((rank.step && static_cast<double>(*rank.step) < least_step) ||
                                              (rank.rate && *rank.rate < kSlowShare * usual_rate));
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
    case RankState::exited: return fmt::format("exited with status {}", rank.exit_status.value_or(0));
    case RankState::stopped: return "stopped by a signal";
    case RankState::raised:
      return fmt::format("raised, but has not exited{}{}", rank.place.empty() ? "" : ": ", rank.place);
    case RankState::debugger: return fmt::format("{}, in a debugger", rank.place);
    default: break;
  }
  const auto doing = rank.waiting_in.empty() ? rank.inside : "waiting in " + rank.waiting_in;
  return fmt::format("{}{}{}{}", rank.place, doing.empty() ? "" : ", ", doing,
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

bool waits(const RankView& rank) {
  return !rank.waiting_in.empty() && (rank.state == RankState::running || rank.state == RankState::sleeping);
}

std::string name_ranks(const Ranks& ranks) {
  std::vector<int> numbers;
  for (const auto* rank : ranks) numbers.push_back(rank->rank);
  return name_ranks(numbers);
}

std::string label(const Ranks& ranks) { return ranks.size() == 1 ? identify(*ranks.front()) : name_ranks(ranks); }

}  // namespace ddp::launcher
