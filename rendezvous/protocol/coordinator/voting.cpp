#include "rendezvous/protocol/coordinator/voting.hpp"

#include <algorithm>

#include "rendezvous/protocol/ranking.hpp"

namespace ddp::protocol {
namespace {

/// Every member is told of these, so their number must not grow with the job's.
constexpr std::size_t kMostSuccessors = 8;

struct BallotMember {
  NodeId id;
  NodeInfo node;
  bool leaves = false;  ///< Only the coordinator's node is listed while it leaves, so that its end can be noted.
};

/// Gives `voters` their votes in the ballot, and picks its contacts among them. They must be in rank order.
void assign_votes(Ballot& ballot, const std::vector<BallotMember>& voters) {
  std::vector<NodeInfo> nodes;
  std::vector<const BallotMember*> successors;
  const BallotMember* host = nullptr;
  for (const BallotMember& member : voters) {
    nodes.push_back(member.node);
    if (!member.leaves) ballot.votes[member.id] = kVotes;
    if (member.node.hosts_coordinator()) {
      host = &member;
    } else if (member.node.listen_port != 0 && ballot.configuration.elective) {
      successors.push_back(&member);
    }
  }
  if (ballot.votes.empty()) return;
  (host != nullptr && !host->leaves ? ballot.votes[host->id] : ballot.votes.begin()->second) = kCastingVotes;
  ballot.configuration.total_votes = kVotes * static_cast<int>(ballot.votes.size() - 1) + kCastingVotes;

  const auto shared_address = coordinators_address(nodes);
  const auto list = [&](const BallotMember& member) {
    const NodeInfo& node = member.node;
    ballot.configuration.contacts.push_back({node.identity, node.name,
                                             on_coordinators_machine(node) ? shared_address : node.own_address,
                                             node.listen_port, member.leaves ? 0 : ballot.votes.at(member.id)});
  };
  if (host != nullptr) list(*host);
  // Spread over the ranks, since neighbours tend to share a rack and its fate.
  const auto count = std::min(successors.size(), kMostSuccessors);
  for (std::size_t index = 0; index < count; ++index) list(*successors[index * successors.size() / count]);
}

}  // namespace

/// With a verdict, the configuration carries that and has no members.
void Voting::open(const std::vector<NodeId>& members, bool starts_attempt) {
  const auto& known = job_.configurations().all();
  const auto* latest = job_.configurations().latest();
  if (latest != nullptr) job_.attempt = std::max(job_.attempt, latest->next_attempt);
  ballot_ = {.configuration = {.incarnation = latest != nullptr ? latest->incarnation : job_.identity,
                               .number = known.empty() ? 0 : known.back().number + 1,
                               .author = job_.identity,
                               .elective = job_.is_elective(),
                               .rules = job_.rules,
                               .next_attempt = job_.attempt + (starts_attempt ? 1 : 0),
                               .restarts = job_.restarts.used(),
                               .verdict = job_.verdict},
             .starts_attempt = starts_attempt};
  ballot_->configuration.rules.expected_names.clear();

  std::vector<BallotMember> voters;
  voters.reserve(members.size() + 1);
  for (const NodeId id : members) voters.push_back({id, job_.nodes.info(id)});
  if (job_.host && !job_.verdict && std::ranges::count(members, *job_.host) == 0) {
    voters.push_back({*job_.host, job_.nodes.info(*job_.host), job_.hand_over.has_value()});
  }
  assign_votes(*ballot_, voters);

  job_.phase = Phase::voting;
  job_.quorum.record(ballot_->configuration, ballot_->votes);
  for (const NodeId id : job_.nodes.all()) {
    if (ballot_->votes.contains(id) || job_.quorum.votes(id)) send_ballot(id);
  }
  advance();
}

/// One that has been dismissed is not told, and answers by closing its connection.
void Voting::send_ballot(NodeId id) {
  ballot_->asked.insert(id);
  ballot_->awaited.insert(id);
  job_.send(id, ballot_->copy_for(id));
}

void Voting::on_confirm(NodeId id, const Confirm& confirm) {
  if (ballot_ && confirm.configuration == ballot_->configuration.number &&
      confirm.stage == ballot_->configuration.stage) {
    ballot_->awaited.erase(id);
  }
}

void Voting::forget(NodeId id) {
  if (!ballot_) return;
  ballot_->asked.erase(id);
  ballot_->awaited.erase(id);
}

void Voting::advance() {
  if (!ballot_->awaited.empty() || !job_.is_in_charge(job_.now)) return;
  auto& stage = ballot_->configuration.stage;
  stage = stage == Configuration::Stage::drafted ? Configuration::Stage::proposed : Configuration::Stage::enacted;
  if (stage == Configuration::Stage::proposed) {
    job_.quorum.record(ballot_->configuration, ballot_->votes);
    const bool is_first = job_.configurations().base()->is(ballot_->configuration);
    for (const NodeId id : job_.nodes.all()) {
      if (ballot_->asked.contains(id)) {
        send_ballot(id);
      } else if (is_first) {
        job_.send(id, ballot_->configuration);
      }
    }
    advance();
    return;
  }

  const Ballot ballot = std::move(*ballot_);
  ballot_.reset();
  if (ballot.configuration.verdict) return announce_verdict();
  job_.quorum.record(ballot.configuration, ballot.votes);
  is_stale_ = false;
  for (const NodeId id : job_.nodes.all()) job_.send(id, ballot.copy_for(id));
  if (ballot.starts_attempt) {
    job_.round.configuration = ballot.configuration.number;
    attempts_.open_store();
  } else if (job_.hand_over) {
    job_.retire(*job_.hand_over);
  } else {
    job_.phase = Phase::gathering;
  }
}

void Voting::drop() {
  if (!ballot_) return;
  ballot_.reset();
  job_.round = {.leavers = std::move(job_.round.leavers)};
  job_.phase = Phase::gathering;
}

void Voting::close_job() {
  if (job_.phase == Phase::voting && ballot_->configuration.verdict) return;
  if (job_.configurations().verdict() == nullptr) job_.verdict->restarts = job_.restarts.used();
  ballot_.reset();
  attempts_.decide(*job_.verdict);
  if (job_.configurations().latest() == nullptr) {
    announce_verdict();
  } else if (!job_.needs_news(job_.now)) {
    open({}, false);
  }
}

void Voting::announce_verdict() {
  for (const NodeId id : job_.nodes.all()) job_.send(id, End{*job_.verdict});
  job_.phase = Phase::ended;
}

Configuration Ballot::copy_for(NodeId id) const {
  Configuration copy = configuration;
  if (const auto own = votes.find(id); own != votes.end()) copy.own_votes = own->second;
  return copy;
}

}  // namespace ddp::protocol
