#include "rendezvous/protocol/quorum.hpp"

#include <algorithm>

namespace ddp::protocol {
namespace {

/// Members notice a silence up to one ping apart, and then take up to this long to call again.
constexpr Duration kCallSpread = 500ms;

Configuration vote_in(const Configuration& configuration, int votes) {
  return {.incarnation = configuration.incarnation,
          .number = configuration.number,
          .author = configuration.author,
          .own_votes = votes};
}

}  // namespace

bool Quorum::admit(NodeId id, const Join& join, TimePoint now) {
  Supporter supporter{.identity = join.node.identity,
                      .until = join.node.hosts_coordinator() ? kNever : TimePoint::min()};
  if (const auto known = supporters_.find(id); known != supporters_.end()) {
    supporter.until = known->second.until;
    remove(id, false);
  }
  bool news = false;
  for (const auto& configuration : join.configurations) {
    // What is left of another run with this job's id is a mere newcomer.
    if (const auto* own = configurations_.latest(); own != nullptr && own->incarnation != configuration.incarnation)
      continue;
    news |= configurations_.learn(configuration);
    if (configuration.own_votes > 0) supporter.votes.push_back(vote_in(configuration, configuration.own_votes));
  }
  if (news) update_counts();
  for (const auto& configuration : join.configurations) note_deaths(configuration);
  for (auto& count : counts_) enter(count, id, supporter);
  supporters_.emplace(id, std::move(supporter));
  if (!votes(id)) return news;
  old_leases_end_ = std::max(old_leases_end_, now + join.old_leases_left);
  endpoints_leases_end_ = std::min(endpoints_leases_end_, now + join.old_leases_left);
  knows_last_configuration_ |= join.is_current;
  return news;
}

void Quorum::support(NodeId id, TimePoint until) {
  auto& known = supporters_.at(id).until;
  known = std::max(known, until);
  for (auto& count : counts_) count.tally.support(id, until);
}

void Quorum::remove(NodeId id, bool is_dead) {
  for (auto& count : counts_) count.tally.remove(id, is_dead);
  supporters_.erase(id);
}

void Quorum::note_deaths(const Configuration& as_held) {
  for (auto& [configuration, tally] : counts_) {
    if (!configuration.is(as_held)) continue;
    for (const auto& contact : as_held.contacts) {
      if (contact.gone) tally.mark_dead(contact.identity, contact.votes);
    }
  }
}

void Quorum::record(const Configuration& configuration, const std::map<NodeId, int>& votes) {
  configurations_.learn(configuration);
  if (const auto* base = configurations_.base(); base == nullptr || !base->is(configuration)) return;
  for (auto& [id, supporter] : supporters_) {
    supporter.votes.clear();
    if (const auto own = votes.find(id); own != votes.end())
      supporter.votes.push_back(vote_in(configuration, own->second));
  }
  update_counts();
}

/// A coordinator knows that its own proposal has not been enacted, and whoever builds on it needs the base too.
bool Quorum::binds(const Configuration& configuration) const {
  if (configuration.verdict || configuration.stage == Configuration::Stage::drafted) return false;
  return &configuration == configurations_.base() || configuration.author != identity_;
}

void Quorum::update_counts() {
  std::erase_if(counts_, [this](const Count& count) { return configurations_.find(count.configuration) == nullptr; });
  for (const auto& configuration : configurations_.all()) {
    const auto is_for_it = [&](const Count& count) { return count.configuration.is(configuration); };
    if (!binds(configuration) || std::ranges::any_of(counts_, is_for_it)) continue;
    counts_.push_back({configuration, Tally(configuration.total_votes)});
    for (const auto& [id, supporter] : supporters_) enter(counts_.back(), id, supporter);
  }
}

void Quorum::enter(Count& count, NodeId id, const Supporter& supporter) {
  for (const auto& vote : supporter.votes) {
    if (vote.is(count.configuration)) count.tally.add(id, supporter.identity, vote.own_votes, supporter.until);
  }
}

TimePoint Quorum::lasts_until() const {
  auto until = kNever;
  for (const auto& [configuration, tally] : counts_) {
    if (configuration.elective) until = std::min(until, tally.majority_until());
  }
  return until;
}

TimePoint Quorum::clear_from() const {
  auto from = TimePoint::min();
  for (const auto& [configuration, tally] : counts_) {
    // Without elections a configuration needs none of the last one's members, so even all of those may have missed one.
    const bool all_are_known = tally.missing_votes() <= 0 && (configuration.elective || knows_last_configuration_);
    // With fixed ranks the next group needs every node anyway.
    const bool needs_all = !standalone_ && !configuration.rules.allows_successor();
    if (configuration.author == identity_ || all_are_known || needs_all) continue;
    from = std::max(from, configuration.elective
                              ? old_leases_end_
                              : std::min(endpoints_leases_end_, created_ + configuration.rules.longest_lease()));
    const int silent_predecessor = configuration.elective ? kCastingVotes : 0;
    if (tally.missing_votes() > silent_predecessor)
      from = std::max(from, created_ + configuration.rules.ping_interval() + kCallSpread);
  }
  return from;
}

bool Quorum::votes(NodeId id) const {
  return std::ranges::any_of(counts_, [&](const Count& count) { return count.tally.has(id); });
}

bool Quorum::is_late(TimePoint now) const {
  const auto* latest = configurations_.latest();
  return latest != nullptr && now > created_ + latest->rules.ping_interval() + kCallSpread;
}

bool Quorum::misses_nobody() const {
  return std::ranges::all_of(counts_, [](const Count& count) { return count.tally.missing_votes() <= 0; });
}

std::set<NodeId> Quorum::supporters(TimePoint now) const {
  std::set<NodeId> ids;
  for (const auto& [id, supporter] : supporters_) {
    if (now < supporter.until && votes(id)) ids.insert(id);
  }
  return ids;
}

int Quorum::members() const {
  const auto weakest =
      std::ranges::min_element(counts_, {}, [](const Count& count) { return count.tally.majority_until(); });
  return weakest == counts_.end() ? 0 : weakest->configuration.total_votes / kVotes;
}

}  // namespace ddp::protocol
