// The hangs in which somebody will never come: at start-up, or after a rank's exit.

#include <algorithm>

#include "base/net/address.hpp"
#include "base/text.hpp"
#include "launcher/diagnosis/failure_rules.hpp"
#include "launcher/diagnosis/hang_report.hpp"
#include "launcher/diagnosis/view.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMostNamed = 4;

std::string identify_each(const Ranks& ranks) {
  std::vector<std::string> names;
  for (const auto* rank : ranks) names.push_back(identify(*rank));
  return list_some(names, kMostNamed);
}

std::string what_they_wait_for(const Ranks& waiting) {
  const auto keyed = std::ranges::find_if(waiting, [](const RankView* rank) { return !rank->awaited_key.empty(); });
  return fmt::format("{}{}{}{}", name_ranks(waiting), waiting.size() == 1 ? " waits in " : " wait in ",
                     waiting.front()->waiting_in,
                     keyed == waiting.end()
                         ? ""
                         : fmt::format(", rank {} for the store's key '{}'", (*keyed)->rank, (*keyed)->awaited_key));
}

std::string argument(const RankView& rank, const char* name) {
  const auto found = rank.joining.find(name);
  return found == rank.joining.end() || found->second == "-1" ? "" : found->second;
}

bool joins_as_another(const JobView& job, const RankView& rank) {
  const auto differs = [&](const char* name, int given) {
    return !argument(rank, name).empty() && argument(rank, name) != std::to_string(given);
  };
  return differs("rank", rank.rank) || differs("world_size", job.world_size);
}

std::string remedy_for_own_address(const JobView& job, const RankView& rank, bool rank_0_listens) {
  // If a rank 0 listened on every node, each node would train alone.
  if (rank.spawned && job.node_count > 1) return std::string(kCountAcrossNodes);
  return fmt::format("leave init_method, MASTER_ADDR and MASTER_PORT alone{}",
                     rank_0_listens ? "" : ", or set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 so that rank 0 listens");
}

/// PyTorch expects the launcher to listen at MASTER_PORT, whoever set it, and up to 2.13 at any address. Otherwise
/// rank 0 does, and may be out of reach.
std::optional<Finding> find_own_address(const JobView& job, const Ranks& waiting) {
  const auto store = net::host_and_port(job.store_address, static_cast<std::uint16_t>(job.store_port));
  const bool all_wait = std::ssize(waiting) == job.world_size;
  for (const auto* rank : waiting) {
    const auto port = parse_integer<std::uint16_t>(argument(*rank, "port"));
    const auto dialled = port ? net::host_and_port(argument(*rank, "hostname"), *port) : store;
    const bool rank_0_listens = rank->joining.contains("start_daemon");
    if (rank->joined || dialled == store || (rank_0_listens && !all_wait)) continue;
    if (rank_0_listens && rank->spawned && job.node_count == 1) continue;  // A sibling may only be late.
    return Finding{
        "own_address",
        fmt::format("the script uses its own rendezvous address, {}{}", dialled,
                    rank_0_listens ? ", at which not every rank reaches rank 0" : ", where nothing listens"),
        fmt::format("{} waits there, and has not connected to the job's store at {}", identify(*rank), store),
        remedy_for_own_address(job, *rank, rank_0_listens), !all_wait};
  }
  return std::nullopt;
}

/// What the script has passed to PyTorch in place of what the launcher gave it.
std::optional<Finding> find_own_settings(const JobView& job, const Ranks& waiting) {
  if (std::ranges::any_of(waiting, [&](const RankView* rank) { return joins_as_another(job, *rank); })) {
    if (auto finding = find_own_workers(job)) return finding;
  }
  std::map<std::string, int> claimants;
  for (const auto* rank : waiting) {
    // A script that starts its own processes rightly has more ranks than the job.
    if (const auto size = argument(*rank, "world_size");
        !rank->spawned && !size.empty() && size != std::to_string(job.world_size)) {
      return Finding{"own_world_size",
                     fmt::format("the script asks for a world size of {}, but the job has {}", size,
                                 count_of(job.world_size, "rank")),
                     what_they_wait_for(waiting),
                     "pass no world_size or rank to init_process_group, or start that many workers"};
    }
    const auto claimed = argument(*rank, "rank");
    if (const auto [other, is_new] = claimants.emplace(claimed, rank->rank); !is_new && !claimed.empty()) {
      return Finding{
          "own_rank", fmt::format("ranks {} and {} both join as rank {}", other->second, rank->rank, claimed),
          what_they_wait_for(waiting),
          std::string(rank->spawned ? kCountAcrossNodes
                                    : "pass no rank to init_process_group, or pass RANK and not LOCAL_RANK")};
    }
  }
  return find_own_address(job, waiting);
}

/// Only one of a worker's processes is seen, so there is no telling which of the others is missing.
std::optional<Finding> find_missing_sibling(const JobView& job, const Ranks& waiting) {
  for (const auto* rank : waiting) {
    const auto size = argument(*rank, "world_size");
    if (!rank->spawned || size.empty()) continue;
    return find_own_workers(job).value_or(Finding{
        "own_world_size", fmt::format("not all of the {} processes that the script expects have come", size),
        what_they_wait_for(waiting),
        "if that is only a slow start, wait; otherwise make world_size the number of processes on all nodes", true});
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> find_own_workers(const JobView& job) {
  for (const auto& node : job.nodes) {
    const auto rank =
        std::ranges::find_if(node.ranks, [](const RankView& each) { return each.spawned && waits(each); });
    if (node.ranks.size() < 2 || rank == node.ranks.end()) continue;
    return spawned_by_each_worker(
        std::ssize(node.ranks),
        fmt::format("{} waits in {}, in a process that multiprocessing started", identify(*rank), rank->waiting_in));
  }
  return std::nullopt;
}

std::vector<Finding> find_absentees(const JobView& job, Duration waited) {
  const auto waiting =
      select(job, [&](const RankView& rank) { return waits(rank) && rank.still_for >= to_seconds(waited); });
  // Backward waits for peers only in a process group.
  const auto meets = [](const RankView* rank) {
    return rank->joined || !rank->joining.empty() || rank->waiting_in == "init";
  };
  if (std::ranges::none_of(waiting, meets)) return {};
  if (auto finding = find_own_settings(job, waiting)) return {*finding};

  std::vector<Finding> found;
  if (const auto gone = select(job, [](const RankView& rank) { return rank.state == RankState::exited; });
      !gone.empty()) {
    found.push_back({"early_exit", fmt::format("{} exited with status 0 too early", identify_each(gone)),
                     what_they_wait_for(waiting),
                     "make every rank join and take the same number of steps; look for an early return or uneven data",
                     true});
  }
  const auto is_late = [](const RankView& rank) {
    return !rank.joined && !waits(rank) && rank.state != RankState::exited;
  };
  if (const auto late = select(job, is_late); !late.empty()) {
    found.push_back(
        {"never_connected",
         fmt::format("{}{} not connected to the store", identify_each(late), late.size() == 1 ? " has" : " have"),
         what_they_wait_for(waiting), "if that is only a slow start, wait; otherwise make every rank join the group"});
  }
  if (auto finding = found.empty() ? find_missing_sibling(job, waiting) : std::nullopt) return {*finding};
  return found;
}

}  // namespace ddp::launcher
