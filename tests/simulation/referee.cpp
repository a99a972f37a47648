#include "tests/simulation/referee.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace ddp::test {

using namespace protocol;

namespace {

void learn_binding(ConfigurationLog& known, const ConfigurationLog& held) {
  for (const auto& configuration : held.all()) {
    if (configuration.stage != Configuration::Stage::drafted && !configuration.verdict) known.learn(configuration);
  }
}

}  // namespace

void Referee::started(const NodeInfo& node, const ConfigurationLog& configurations, const Assignment& part) {
  const Configuration* configuration = configurations.enacted();
  const bool elective = configuration != nullptr && configuration->elective;
  const auto incarnation = configuration != nullptr ? configuration->incarnation : "";
  if (configuration != nullptr) authors_.insert(configuration->author);
  Run& run = runs_[incarnation];
  check_alone(run, part);
  if (run.last_group != part.store_port) {
    run.last_group = part.store_port;
    // Without elections, counts last as long as a node that knows them can reach the endpoint.
    require(!elective || part.attempt > run.last.attempt, "an attempt's number was used again");
    require(!elective || part.restarts >= run.last.restarts, "restarts were forgotten");
    require(!elective || !run.verdict, "workers were started after the job's end");
    run.last = part;
  }
  run.live[node.identity] = part;
  check_ranks(node, part);

  const auto [record, is_new] = nodes_.try_emplace(node.identity, incarnation);
  const bool same_run = record->second.run == incarnation;
  require(same_run || !elective, "a member went over to another run of the job");
  require(part.restarts <= max_restarts_, "the restart budget was exceeded");
  require(!same_run || part.restarts >= record->second.restarts, "a restart that was spent came back");
  record->second = {incarnation, part.restarts, part};
}

/// With fixed ranks, a launcher that claims a silent node's rank is the user's word that the node is gone. Workers
/// that are left there have lost rank 0 and the store, and so are no group.
void Referee::check_alone(const Run& run, const Assignment& part) const {
  if (run.last_group == part.store_port) return;
  for (const auto& [node, other] : run.live) {
    const bool was_replaced = has_fixed_ranks_ && !other.leased && other.node_rank != 0;
    require(other.store_port == part.store_port || was_replaced, "two groups of one job ran at once");
  }
}

void Referee::resumed(const std::string& node) {
  const NodeRecord& record = nodes_.at(node);
  Run& run = runs_.at(record.run);
  check_alone(run, record.part);
  require(!record.part.leased || run.last_group == record.part.store_port, "two groups took turns");
  run.live[node] = record.part;
}

void Referee::check_ranks(const NodeInfo& node, const Assignment& part) {
  auto& [first, ranks] = groups_.try_emplace(part.store_port, part).first->second;
  require(part.attempt == first.attempt && part.node_count == first.node_count && part.world_size == first.world_size,
          "nodes of one group disagree about it");
  const int end = part.first_rank + node.workers;
  require(ranks.try_emplace(part.node_rank, part.first_rank, end).second, "two nodes have one rank");
  const auto before = ranks.find(part.node_rank - 1);
  const auto after = ranks.find(part.node_rank + 1);
  require(
      part.node_rank == 0 ? part.first_rank == 0 : before == ranks.end() || before->second.second == part.first_rank,
      "ranks are not dense");
  require(part.node_rank + 1 == part.node_count ? end == part.world_size
                                                : after == ranks.end() || after->second.first == end,
          "ranks are not dense");
}

void Referee::stopped(const std::string& node) { runs_.at(nodes_.at(node).run).live.erase(node); }

void Referee::attempt_over(const std::string& node, const AttemptOver& over) {
  const auto record = nodes_.find(node);
  if (record == nodes_.end() || !over.cause || !over.reason.empty()) return;
  require(over.restarts > record->second.restarts, "a failure cost no restart");
  record->second.restarts = over.restarts;
}

void Referee::told_verdict(const ConfigurationLog& configurations, const Verdict& verdict) {
  require(verdict.restarts <= max_restarts_, "the restart budget was exceeded");
  if (configurations.latest() == nullptr || contains(verdict.reason, "excluded")) return;
  auto& first = runs_[configurations.latest()->incarnation].verdict;
  if (!first) first = verdict;
  const auto gist = [](const Verdict& of) { return std::tuple(of.kind, of.exit_status, of.reason, of.restarts); };
  require(!configurations.latest()->elective || gist(*first) == gist(verdict), "nodes were told different verdicts");
}

void Referee::holds(const std::string& node, const ConfigurationLog& configurations) {
  held_[node] = &configurations;
  learn_binding(in_force_, configurations);
}

const Configuration* Referee::vote_of(const std::string& node, const Configuration& configuration) const {
  const auto held = held_.find(node);
  const Configuration* copy = held == held_.end() ? nullptr : held->second->find(configuration);
  return copy != nullptr && copy->own_votes > 0 ? copy : nullptr;
}

bool Referee::majority_is_among(const std::set<std::string>& nodes) const {
  const auto has_majority = [&](const Configuration& configuration) {
    int votes = 0;
    for (const auto& node : nodes)
      votes += vote_of(node, configuration) != nullptr ? vote_of(node, configuration)->own_votes : 0;
    return 2 * votes > configuration.total_votes;
  };
  // If none of them heard that the last configuration was enacted, the one before it still binds them.
  ConfigurationLog known;
  for (const auto& node : nodes) {
    if (held_.contains(node)) learn_binding(known, *held_.at(node));
  }
  return in_force_.enacted() != nullptr && std::ranges::all_of(in_force_.all(), has_majority) &&
         std::ranges::all_of(known.all(), has_majority);
}

bool Referee::voter_is_among(const std::set<std::string>& nodes) const {
  return in_force_.enacted() != nullptr && std::ranges::any_of(nodes, [&](const std::string& node) {
           return std::ranges::all_of(in_force_.all(), [&](const Configuration& configuration) {
             return vote_of(node, configuration) != nullptr;
           });
         });
}

}  // namespace ddp::test
