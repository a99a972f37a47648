// How a Coordinator has its decisions kept by the nodes before it acts on them.

#include <algorithm>

#include "rendezvous/protocol/coordinator.hpp"

namespace ddp::membership {

/// With a verdict, the charter carries that and has no members.
void Coordinator::open_ballot(const std::vector<NodeId>& members, bool starts_attempt) {
  const auto& known = charters().all();
  const auto* latest = charters().latest();
  if (latest != nullptr) attempt_ = std::max(attempt_, latest->next_attempt);
  ballot_ = {.charter = {.lineage = latest != nullptr ? latest->lineage : identity_,
                         .number = known.empty() ? 0 : known.back().number + 1,
                         .author = identity_,
                         .elective = is_elective(),
                         .rules = rules_,
                         .next_attempt = attempt_ + (starts_attempt ? 1 : 0),
                         .restarts = restarts_.used(),
                         .verdict = verdict_},
             .starts_attempt = starts_attempt};
  ballot_->charter.rules.expected_names.clear();

  std::vector<Seat> seats;
  seats.reserve(members.size() + 1);
  for (const NodeId id : members) seats.push_back({id, roster_.info(id)});
  if (host_ && !verdict_ && std::ranges::count(members, *host_) == 0) {
    seats.push_back({*host_, roster_.info(*host_), hand_over_.has_value()});
  }
  seat_members(*ballot_, seats);

  phase_ = Phase::voting;
  mandate_.record(ballot_->charter, ballot_->votes);
  for (const NodeId id : roster_.all()) {
    if (ballot_->votes.contains(id) || mandate_.votes(id)) ask(id);
  }
  advance_ballot();
}

/// One that has been dismissed is not told, and answers by closing its connection.
void Coordinator::ask(NodeId id) {
  ballot_->asked.insert(id);
  ballot_->awaited.insert(id);
  send(id, ballot_->copy_for(id));
}

void Coordinator::on_confirm(NodeId id, const Confirm& confirm) {
  if (ballot_ && confirm.charter == ballot_->charter.number && confirm.stage == ballot_->charter.stage) {
    ballot_->awaited.erase(id);
  }
}

void Coordinator::advance_ballot() {
  if (!ballot_->awaited.empty() || !is_in_charge(now_)) return;
  auto& stage = ballot_->charter.stage;
  stage = stage == Charter::Stage::drafted ? Charter::Stage::proposed : Charter::Stage::enacted;
  if (stage == Charter::Stage::proposed) {
    mandate_.record(ballot_->charter, ballot_->votes);
    const bool is_first = charters().base()->is(ballot_->charter);
    for (const NodeId id : roster_.all()) {
      if (ballot_->asked.contains(id)) {
        ask(id);
      } else if (is_first) {
        send(id, ballot_->charter);
      }
    }
    advance_ballot();
    return;
  }

  const Ballot ballot = *std::exchange(ballot_, std::nullopt);
  if (ballot.charter.verdict) {
    announce_verdict();
    return;
  }
  mandate_.record(ballot.charter, ballot.votes);
  charter_is_stale_ = false;
  for (const NodeId id : roster_.all()) send(id, ballot.copy_for(id));
  if (ballot.starts_attempt) {
    round_.charter = ballot.charter.number;
    open_store();
  } else if (hand_over_) {
    retire(*hand_over_);
  } else {
    phase_ = Phase::gathering;
  }
}

void Coordinator::drop_ballot() {
  if (!std::exchange(ballot_, std::nullopt)) return;
  round_ = {.leavers = std::move(round_.leavers)};
  phase_ = Phase::gathering;
}

}  // namespace ddp::membership
