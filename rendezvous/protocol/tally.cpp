#include "rendezvous/protocol/tally.hpp"

namespace ddp::protocol {

void Tally::add(NodeId id, const std::string& identity, int votes, TimePoint until) {
  if (votes <= 0 || !voters_.try_emplace(id, identity, votes, until).second) return;
  if (const auto mistaken = dead_.extract(identity)) dead_votes_ -= mistaken.mapped();
  present_.insert(identity);
  present_votes_ += votes;
  rank(id);
}

void Tally::support(NodeId id, TimePoint until) {
  const auto voter = voters_.find(id);
  if (voter == voters_.end() || until <= voter->second.until) return;
  unrank(id);
  voter->second.until = until;
  rank(id);
}

void Tally::remove(NodeId id, bool is_dead) {
  if (!has(id)) return;
  unrank(id);
  const Voter voter = std::move(voters_.extract(id).mapped());
  present_.erase(voter.identity);
  present_votes_ -= voter.votes;
  if (is_dead) mark_dead(voter.identity, voter.votes);
  balance();
}

void Tally::mark_dead(const std::string& identity, int votes) {
  if (present_.contains(identity)) return;
  if (dead_.try_emplace(identity, votes).second) dead_votes_ += votes;
  balance();
}

void Tally::unrank(NodeId id) {
  const Voter& voter = voters_.at(id);
  if (strongest_.erase({voter.until, id}) != 0) strongest_votes_ -= voter.votes;
  others_.erase({voter.until, id});
}

void Tally::rank(NodeId id) {
  const Voter& voter = voters_.at(id);
  if (!others_.empty() && voter.until < others_.rbegin()->first) {
    others_.emplace(voter.until, id);
  } else {
    strongest_.emplace(voter.until, id);
    strongest_votes_ += voter.votes;
  }
  balance();
}

void Tally::balance() {
  const auto votes_of = [this](const auto& entry) { return voters_.at(entry.second).votes; };
  while (!is_majority(strongest_votes_) && !others_.empty()) {
    strongest_votes_ += votes_of(*others_.rbegin());
    strongest_.insert(others_.extract(std::prev(others_.end())));
  }
  while (!strongest_.empty() && is_majority(strongest_votes_ - votes_of(*strongest_.begin()))) {
    strongest_votes_ -= votes_of(*strongest_.begin());
    others_.insert(strongest_.extract(strongest_.begin()));
  }
}

}  // namespace ddp::protocol
