// How a Coordinator has its decisions kept by the nodes before it acts on them.

#include <algorithm>

#include "rendezvous/protocol/coordinator.hpp"

namespace ddp::protocol {

/// With a verdict, the configuration carries that and has no members.
void Coordinator::open_ballot(const std::vector<NodeId>& members, bool starts_attempt) {
  const auto& known = configurations().all();
  const auto* latest = configurations().latest();
  if (latest != nullptr) attempt_ = std::max(attempt_, latest->next_attempt);
  ballot_ = {.configuration = {.incarnation = latest != nullptr ? latest->incarnation : identity_,
                               .number = known.empty() ? 0 : known.back().number + 1,
                               .author = identity_,
                               .elective = is_elective(),
                               .rules = rules_,
                               .next_attempt = attempt_ + (starts_attempt ? 1 : 0),
                               .restarts = restarts_.used(),
                               .verdict = verdict_},
             .starts_attempt = starts_attempt};
  ballot_->configuration.rules.expected_names.clear();

  std::vector<BallotMember> voters;
  voters.reserve(members.size() + 1);
  for (const NodeId id : members) voters.push_back({id, nodes_.info(id)});
  if (host_ && !verdict_ && std::ranges::count(members, *host_) == 0) {
    voters.push_back({*host_, nodes_.info(*host_), hand_over_.has_value()});
  }
  assign_votes(*ballot_, voters);

  phase_ = Phase::voting;
  quorum_.record(ballot_->configuration, ballot_->votes);
  for (const NodeId id : nodes_.all()) {
    if (ballot_->votes.contains(id) || quorum_.votes(id)) ask(id);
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
  if (ballot_ && confirm.configuration == ballot_->configuration.number &&
      confirm.stage == ballot_->configuration.stage) {
    ballot_->awaited.erase(id);
  }
}

void Coordinator::advance_ballot() {
  if (!ballot_->awaited.empty() || !is_in_charge(now_)) return;
  auto& stage = ballot_->configuration.stage;
  stage = stage == Configuration::Stage::drafted ? Configuration::Stage::proposed : Configuration::Stage::enacted;
  if (stage == Configuration::Stage::proposed) {
    quorum_.record(ballot_->configuration, ballot_->votes);
    const bool is_first = configurations().base()->is(ballot_->configuration);
    for (const NodeId id : nodes_.all()) {
      if (ballot_->asked.contains(id)) {
        ask(id);
      } else if (is_first) {
        send(id, ballot_->configuration);
      }
    }
    advance_ballot();
    return;
  }

  const Ballot ballot = *std::exchange(ballot_, std::nullopt);
  if (ballot.configuration.verdict) {
    announce_verdict();
    return;
  }
  quorum_.record(ballot.configuration, ballot.votes);
  configuration_is_stale_ = false;
  for (const NodeId id : nodes_.all()) send(id, ballot.copy_for(id));
  if (ballot.starts_attempt) {
    round_.configuration = ballot.configuration.number;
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

}  // namespace ddp::protocol
