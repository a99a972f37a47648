#include "rendezvous/protocol/node_table.hpp"

#include <algorithm>
#include <utility>

#include "rendezvous/protocol/suspension.hpp"

namespace ddp::protocol {
namespace {

/// Leases and support end this part of their length early, for clocks that drift and for workers to die of SIGKILL.
constexpr int kLeaseMargin = 16;
constexpr std::size_t kMostNames = 6;
/// Every node asks who is here, so the answer must not take longer as the job grows.
constexpr std::size_t kMostConsidered = 256;

std::string node_range(int min_nodes, int max_nodes) {
  return min_nodes == max_nodes ? std::to_string(min_nodes) : fmt::format("{}:{}", min_nodes, max_nodes);
}

/// `names` may be just some of the `total`.
std::string abridged(std::vector<std::string> names, std::size_t total) {
  std::ranges::sort(names, natural_less);
  return list_some(std::move(names), kMostNames, total);
}

/// What faults are held against. It outlasts the launcher's process, and parts launchers that share a host by rank.
std::string machine(const NodeInfo& node) {
  return fmt::format("{}/{}/{}", node.name, node.chosen_address,
                     node.node_rank.value_or(node.scheduler_order.value_or(-1)));
}

}  // namespace

std::optional<Refusal> NodeTable::objection(const Join& join, TimePoint now) const {
  const NodeInfo& node = join.node;
  if (node.workers < 1 || node.workers > kMaxWorkersPerNode) {
    return Refusal{fmt::format("{} has an impossible number of workers", describe(node))};
  }
  if (join.rules.min_nodes != rules_.min_nodes || join.rules.max_nodes != rules_.max_nodes) {
    return Refusal{fmt::format("{} has --nnodes {}, but {} has --nnodes {}. Give every node the same value.",
                               describe(node), node_range(join.rules.min_nodes, join.rules.max_nodes),
                               nodes_.empty() ? "the job" : describe(nodes_.begin()->second.info),
                               node_range(rules_.min_nodes, rules_.max_nodes))};
  }
  if (std::ssize(nodes_) >= kMaxNodes) return Refusal{fmt::format("the job has {} nodes already", kMaxNodes), 1};
  if (node.node_rank) {
    for (auto [entry, end] = by_node_rank_.equal_range(*node.node_rank); entry != end; ++entry) {
      const Node& holder = nodes_.at(entry->second);
      // The replacement for a holder that is leaving, or has missed a ping, just waits for its place.
      const bool going =
          !available_.contains(entry->second) ||
          (!holder.info.hosts_coordinator() && now - holder.silent_since > rules_.keep_alive_interval * 3 / 2);
      if (going) continue;
      return Refusal{
          fmt::format("{} and {} both have --node-rank {}. Give each node its own, or leave the flag out everywhere.",
                      describe(node), describe(holder.info), *node.node_rank)};
    }
  }
  if (faults_.barred_until(machine(node)) == kNever) {
    return Refusal{fmt::format("{} is excluded from this job, because it kept leaving or failing first.", node.name),
                   1};
  }
  return std::nullopt;
}

void NodeTable::add(NodeId id, NodeInfo info, TimePoint now) {
  by_identity_[info.identity] = id;
  if (info.node_rank) by_node_rank_.emplace(*info.node_rank, id);
  workloads_.add(info);
  nodes_.emplace(id, Node{.info = std::move(info), .lease_end = now});
  available_.insert(id);
  apply_bar(id, now);
}

void NodeTable::remove(NodeId id) {
  mark_leaving(id);
  check_at(id, kNever);
  detach(id);
  unresponsive_.erase(id);
  lapsed_.erase(id);
  const NodeInfo& node = info(id);
  workloads_.remove(node);
  by_identity_.erase(node.identity);
  if (node.node_rank) {
    auto entry = by_node_rank_.lower_bound(*node.node_rank);
    while (entry->second != id) ++entry;
    by_node_rank_.erase(entry);
  }
  nodes_.erase(id);
}

void NodeTable::attach(NodeId id, LinkId link, const Join& join, TimePoint now) {
  detach(id);
  Node& node = nodes_.at(id);
  node.link = link;
  node.join_number = join.number;
  by_link_[link] = id;
  // Its workers may still run on another coordinator's lease.
  if (join.resumes && join.is_current) node.lease_end = std::max(node.lease_end, now + rules_.longest_lease());
  hear(id, std::nullopt, now);
}

void NodeTable::detach(NodeId id) {
  auto& link = nodes_.at(id).link;
  if (link) by_link_.erase(*link);
  link.reset();
}

std::optional<NodeId> NodeTable::on_link(LinkId link) const {
  const auto found = by_link_.find(link);
  return found == by_link_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<NodeId> NodeTable::all() const {
  std::vector<NodeId> ids;
  ids.reserve(nodes_.size());
  for (const auto& entry : nodes_) ids.push_back(entry.first);
  return ids;
}

std::optional<NodeId> NodeTable::find(const std::string& identity) const {
  const auto found = by_identity_.find(identity);
  return found == by_identity_.end() ? std::nullopt : std::optional(found->second);
}

void NodeTable::mark_leaving(NodeId id) {
  available_.erase(id);
  bars_.erase({barred_until(id), id});
}

TimePoint NodeTable::add_fault(NodeId id, int attempt, TimePoint now) {
  faults_.add(machine(info(id)), attempt, now);
  if (available_.contains(id)) apply_bar(id, now);
  return faults_.barred_until(machine(info(id)));
}

void NodeTable::apply_bar(NodeId id, TimePoint now) {
  const auto until = faults_.barred_until(machine(info(id)));
  if (until <= now) return;
  nodes_.at(id).barred_until = until;
  available_.erase(id);
  bars_.emplace(until, id);
}

void NodeTable::hear(NodeId id, std::optional<TimePoint> ping_sent, TimePoint now) {
  Node& node = nodes_.at(id);
  node.last_heard = now;
  node.silent_since = now;
  unresponsive_.erase(id);
  lapsed_.erase(id);
  node.ping_sent = ping_sent;
  if (!node.info.hosts_coordinator()) check_at(id, now + 2 * rules_.ping_interval());
}

Pong NodeTable::grant(NodeId id, TimePoint limit, TimePoint now) {
  const Duration length =
      std::ssize(available_) <= rules_.max_nodes ? rules_.longest_lease() : rules_.keep_alive_time();
  Node& node = nodes_.at(id);
  node.lease_end = std::max(node.lease_end, now + length);
  if (lapsed_.erase(id) != 0) check_at(id, node.lease_end);
  const Duration sure_length = length - length / kLeaseMargin;
  const auto end = std::clamp(limit, node.last_heard, node.last_heard + sure_length);
  if (end > node.last_heard) leases_end_ = std::max(leases_end_, end + length / kLeaseMargin);
  return {.ping_sent = node.ping_sent,
          .lease = end - node.last_heard,
          .promise = length,
          .supports_until = now + sure_length,
          .interval = rules_.ping_interval()};
}

void NodeTable::check_at(NodeId id, TimePoint when) {
  checks_.erase({nodes_.at(id).next_check, id});
  nodes_.at(id).next_check = when;
  if (when != kNever) checks_.emplace(when, id);
}

int NodeTable::responsive() const {
  const auto is_available = [this](NodeId id) { return available_.contains(id); };
  return static_cast<int>(std::ssize(available_) - std::ranges::count_if(unresponsive_, is_available));
}

void NodeTable::excuse(Duration suspension) {
  for (auto& [id, node] : nodes_) {
    postpone(node.silent_since, suspension);
    postpone(node.lease_end, suspension);
    if (node.next_check != kNever) check_at(id, node.next_check + suspension);
  }
  for (auto& entry : lapsed_) postpone(entry.second, suspension);
}

std::vector<NodeId> NodeTable::advance(TimePoint now) {
  while (!bars_.empty() && bars_.begin()->first <= now) {
    available_.insert(bars_.begin()->second);
    bars_.erase(bars_.begin());
  }
  std::vector<NodeId> silent;
  while (!checks_.empty() && checks_.begin()->first <= now) {
    const auto [due, id] = *checks_.begin();
    const Node& node = nodes_.at(id);
    const auto silent_at = node.silent_since + rules_.keep_alive_time();
    unresponsive_.insert(id);
    if (due == silent_at) silent.push_back(id);
    if (due >= silent_at && due >= node.lease_end) {
      lapsed_.emplace(id, now);
      check_at(id, kNever);
    } else {
      check_at(id, due < silent_at ? silent_at : node.lease_end);
    }
  }
  return silent;
}

TimePoint NodeTable::next_deadline() const {
  const auto first = [](const Schedule& schedule) { return schedule.empty() ? kNever : schedule.begin()->first; };
  return std::min(first(checks_), first(bars_));
}

std::string NodeTable::names(const std::set<NodeId>& ids) const {
  std::vector<std::string> found;
  for (auto id = ids.begin(); id != ids.end() && found.size() < kMostConsidered; ++id) found.push_back(info(*id).name);
  return abridged(std::move(found), ids.size());
}

std::string NodeTable::missing() const {
  std::set<int> taken;
  for (const NodeId id : available_) {
    if (const auto place = info(id).node_rank ? info(id).node_rank : info(id).scheduler_order) taken.insert(*place);
  }
  if (taken.size() != available_.size() || taken.empty()) return {};
  std::vector<std::string> absent;
  for (int place = 0; place < rules_.max_nodes; ++place) {
    if (taken.contains(place)) continue;
    const auto index = static_cast<std::size_t>(place);
    absent.push_back(index < rules_.expected_names.size() ? rules_.expected_names[index]
                                                          : fmt::format("node rank {}", place));
  }
  return abridged(absent, absent.size());
}

std::string NodeTable::describe_attendance() const {
  const auto here = available_.size();
  const bool is_large = here > kMostConsidered;
  if (!is_large || (here + kMostConsidered >= static_cast<std::size_t>(rules_.min_nodes) && missing_.first != here)) {
    missing_ = {here, missing()};
  }
  const auto absent = missing_.first == here ? missing_.second : "";
  const auto wanted = rules_.min_nodes == rules_.max_nodes
                          ? fmt::format("{} nodes", rules_.min_nodes)
                          : fmt::format("{} to {} nodes", rules_.min_nodes, rules_.max_nodes);
  return fmt::format("{} of {} (here: {}{}{})", available_.size(), wanted,
                     available_.empty() ? "none" : names(available_), absent.empty() ? "" : "; missing: ", absent);
}

}  // namespace ddp::protocol
