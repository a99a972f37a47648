#include "rendezvous/protocol/quorum.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::membership {
namespace {

/// Members notice a silence up to one ping apart, and then take up to this long to call again.
constexpr Duration kCallSpread = std::chrono::milliseconds(500);

Charter vote_in(const Charter& charter, int votes) {
  return {.lineage = charter.lineage, .number = charter.number, .author = charter.author, .own_votes = votes};
}

}  // namespace

bool Mandate::admit(NodeId id, const Join& join, TimePoint now) {
  Supporter supporter{.identity = join.node.identity,
                      .until = join.node.hosts_coordinator() ? kNever : TimePoint::min()};
  if (const auto known = supporters_.find(id); known != supporters_.end()) {
    supporter.until = known->second.until;
    remove(id, false);
  }
  bool news = false;
  for (const auto& charter : join.charters) {
    // What is left of another run with this job's id is a mere newcomer.
    if (const auto* own = charters_.latest(); own != nullptr && own->lineage != charter.lineage) continue;
    news |= charters_.learn(charter);
    if (charter.own_votes > 0) supporter.votes.push_back(vote_in(charter, charter.own_votes));
  }
  if (news) update_counts();
  for (const auto& charter : join.charters) note_deaths(charter);
  for (auto& count : counts_) enter(count, id, supporter);
  supporters_.emplace(id, std::move(supporter));
  if (!votes(id)) return news;
  old_leases_end_ = std::max(old_leases_end_, now + join.old_leases_left);
  endpoints_leases_end_ = std::min(endpoints_leases_end_, now + join.old_leases_left);
  knows_last_charter_ |= join.is_current;
  return news;
}

void Mandate::support(NodeId id, TimePoint until) {
  auto& known = supporters_.at(id).until;
  known = std::max(known, until);
  for (auto& count : counts_) count.tally.support(id, until);
}

void Mandate::remove(NodeId id, bool is_dead) {
  for (auto& count : counts_) count.tally.remove(id, is_dead);
  supporters_.erase(id);
}

void Mandate::note_deaths(const Charter& as_held) {
  for (auto& [charter, tally] : counts_) {
    if (!charter.is(as_held)) continue;
    for (const auto& contact : as_held.contacts) {
      if (contact.gone) tally.strike_off(contact.identity, contact.votes);
    }
  }
}

void Mandate::record(const Charter& charter, const std::map<NodeId, int>& votes) {
  charters_.learn(charter);
  if (const auto* base = charters_.base(); base == nullptr || !base->is(charter)) return;
  for (auto& [id, supporter] : supporters_) {
    supporter.votes.clear();
    if (const auto own = votes.find(id); own != votes.end()) supporter.votes.push_back(vote_in(charter, own->second));
  }
  update_counts();
}

/// A coordinator knows that its own proposal has not been enacted, and whoever builds on it needs the base too.
bool Mandate::binds(const Charter& charter) const {
  if (charter.verdict || charter.stage == Charter::Stage::drafted) return false;
  return &charter == charters_.base() || charter.author != identity_;
}

void Mandate::update_counts() {
  std::erase_if(counts_, [this](const Count& count) { return charters_.find(count.charter) == nullptr; });
  for (const auto& charter : charters_.all()) {
    const auto is_for_it = [&](const Count& count) { return count.charter.is(charter); };
    if (!binds(charter) || std::ranges::any_of(counts_, is_for_it)) continue;
    counts_.push_back({charter, Tally(charter.total_votes)});
    for (const auto& [id, supporter] : supporters_) enter(counts_.back(), id, supporter);
  }
}

void Mandate::enter(Count& count, NodeId id, const Supporter& supporter) {
  for (const auto& vote : supporter.votes) {
    if (vote.is(count.charter)) count.tally.add(id, supporter.identity, vote.own_votes, supporter.until);
  }
}

TimePoint Mandate::lasts_until() const {
  auto until = kNever;
  for (const auto& [charter, tally] : counts_) {
    if (charter.elective) until = std::min(until, tally.majority_until());
  }
  return until;
}

TimePoint Mandate::clear_from() const {
  auto from = TimePoint::min();
  for (const auto& [charter, tally] : counts_) {
    // Without elections a charter needs none of the last one's members, so even all of those may have missed one.
    const bool all_are_known = tally.missing_votes() <= 0 && (charter.elective || knows_last_charter_);
    // With fixed ranks the next group needs every node anyway.
    const bool needs_all = !standalone_ && !charter.rules.allows_successor();
    if (charter.author == identity_ || all_are_known || needs_all) continue;
    from = std::max(from, charter.elective ? old_leases_end_
                                           : std::min(endpoints_leases_end_, created_ + charter.rules.longest_lease()));
    const int silent_predecessor = charter.elective ? kCastingVotes : 0;
    if (tally.missing_votes() > silent_predecessor)
      from = std::max(from, created_ + charter.rules.ping_interval() + kCallSpread);
  }
  return from;
}

bool Mandate::votes(NodeId id) const {
  return std::ranges::any_of(counts_, [&](const Count& count) { return count.tally.has(id); });
}

bool Mandate::is_late(TimePoint now) const {
  const auto* latest = charters_.latest();
  return latest != nullptr && now > created_ + latest->rules.ping_interval() + kCallSpread;
}

bool Mandate::misses_nobody() const {
  return std::ranges::all_of(counts_, [](const Count& count) { return count.tally.missing_votes() <= 0; });
}

std::set<NodeId> Mandate::supporters(TimePoint now) const {
  std::set<NodeId> ids;
  for (const auto& [id, supporter] : supporters_) {
    if (now < supporter.until && votes(id)) ids.insert(id);
  }
  return ids;
}

int Mandate::members() const {
  const auto weakest =
      std::ranges::min_element(counts_, {}, [](const Count& count) { return count.tally.majority_until(); });
  return weakest == counts_.end() ? 0 : weakest->charter.total_votes / kVotes;
}

}  // namespace ddp::membership
