#include "rendezvous/protocol/local_roles.hpp"

#include <algorithm>

namespace ddp::protocol {

LocalRoles::LocalRoles(Settings settings, TimePoint now)
    : settings_(std::move(settings)),
      member_(settings_.member, join(settings_.endpoints, ","), now),
      self_{.identity = settings_.member.node.identity, .name = settings_.member.node.name} {}

void LocalRoles::closed(LinkId link, LinkEnd how, TimePoint now) {
  if (is_leader_link(link)) member_.disconnected(how, now);
  if (!is_follower_link(link)) return;
  followers_.erase(link);
  coordinator_->disconnected(link, how, now);
}

void LocalRoles::advance(TimePoint now) {
  member_.advance(now);
  if (coordinator_) coordinator_->advance(now);
}

TimePoint LocalRoles::next_deadline() const {
  return std::min(
      {member_.next_deadline(), coordinator_ ? coordinator_->next_deadline() : kNever, linger_until_.value_or(kNever)});
}

void LocalRoles::try_to_finish(TimePoint now) {
  if (!linger_until_ || (now < *linger_until_ && !followers_.empty())) return;
  finished_ = true;
  for (const LinkId link : followers_) actions_.emplace_back(Close{link});
  actions_.emplace_back(Finished{});
}

void LocalRoles::deliver_all(TimePoint now) {
  while (deliver(now)) continue;
}

void LocalRoles::opened_listener(std::string address, std::uint16_t port, std::set<std::string> addresses) {
  self_.address = address;
  self_.port = port;
  member_.set_listener(std::move(address), port, std::move(addresses));
}

std::vector<LinkId> LocalRoles::member_links(std::size_t most) const {
  if (const auto link = leader_link()) return {*link};
  return {followers_.begin(), std::next(followers_.begin(), static_cast<long>(std::min(most, followers_.size())))};
}

/// Returns whether there was anything to deliver.
bool LocalRoles::deliver(TimePoint now) {
  member_.advance(now);
  auto actions = member_.take_actions();
  for (auto& action : actions) perform(std::move(action), now);
  if (!coordinator_) return !actions.empty();

  auto outbox = coordinator_->take_outbox();
  for (auto& [to, message] : outbox) {
    if (to == kLocal) {
      member_.receive(message, now);
    } else if (followers_.contains(to)) {
      const bool is_last = ends_link(message);
      actions_.emplace_back(Transmit{to, std::move(message)});
      if (!is_last) continue;
      followers_.erase(to);
      actions_.emplace_back(Close{to});
    }
  }
  return !actions.empty() || !outbox.empty();
}

void LocalRoles::perform(Member::Action action, TimePoint now) {
  if (auto* send = std::get_if<Member::Send>(&action)) {
    if (leader_link_ == kLocal) {
      coordinator_->receive(kLocal, send->message, now);
    } else if (leader_link_) {
      actions_.emplace_back(Transmit{*leader_link_, std::move(send->message)});
    }
  } else if (std::holds_alternative<Member::HangUp>(action)) {
    if (const auto link = leader_link()) {
      actions_.emplace_back(Transmit{*link, Detach{}});
      actions_.emplace_back(Close{*link});
    }
    leader_link_.reset();
  } else {
    if (std::holds_alternative<End>(action)) {
      const bool others_have_a_verdict_to_read = coordinator_ && coordinator_->has_ended() && coordinator_->verdict();
      linger_until_ = now + (others_have_a_verdict_to_read ? settings_.close_timeout : Duration::zero());
    }
    actions_.emplace_back(std::move(action));
  }
}

void LocalRoles::host(TimePoint now) {
  founded_ = !has_elective_past();
  JobRules rules = member_.rules();
  rules.expected_names = settings_.member.rules.expected_names;
  const bool may_have_successor = rules.allows_successor();
  coordinator_.emplace(
      Coordinator::Settings{.rules = std::move(rules),
                            .identity = fmt::format("{}/{}", self_.identity, terms_),
                            .hears_from_past_by = may_have_successor ? now + kTimeToHearFromPast : TimePoint::min()},
      now);
  ++terms_;
  leader_.reset();
  follow(kLocal, {.place = self_.name, .term = coordinator_->term(), .is_local = true}, now);
}

void LocalRoles::follow(LinkId link, Member::Leader leader, TimePoint now) {
  // The old coordinator must hear Detach before this node can back another, or it could take a later close for proof
  // that none was backed.
  member_.hang_up();
  for (auto& action : member_.take_actions()) perform(std::move(action), now);
  leader_link_ = link;
  member_.join(std::move(leader), now);
}

void LocalRoles::step_down(TimePoint now) {
  for (const LinkId link : followers_) {
    actions_.emplace_back(Transmit{link, Dropped{}});
    actions_.emplace_back(Close{link});
  }
  followers_.clear();
  coordinator_.reset();
  leader_link_.reset();
  member_.coordinator_stepped_down(now);
  deliver(now);
}

const ConfigurationLog& LocalRoles::configurations() const {
  return coordinator_ ? coordinator_->configurations() : member_.configurations();
}

bool LocalRoles::has_elective_past() const {
  const auto* latest = configurations().latest();
  return latest != nullptr && latest->elective;
}

bool LocalRoles::is_eligible() const {
  const auto lists_this_node = [this](const Configuration& configuration) {
    return std::ranges::count(configuration.contacts, self_.identity, &Contact::identity) != 0;
  };
  return has_elective_past() && std::ranges::any_of(configurations().all(), lists_this_node);
}

PeerStatus LocalRoles::status(TimePoint now) const {
  const auto* latest = configurations().latest();
  PeerStatus status{.self = self_,
                    .incarnation = latest != nullptr ? latest->incarnation : "",
                    .elective = has_elective_past(),
                    .eligible = is_eligible() && member_.is_searching(),
                    .crashed_term = member_.crashed_term()};
  if (coordinator_) {
    status.term = coordinator_->term();
    status.seniority = coordinator_->seniority();
    status.role = coordinator_->is_in_charge(now) ? PeerStatus::Role::leading : PeerStatus::Role::candidate;
    status.training = coordinator_->attempt_live();
  } else if (leader_link_ && (!member_.is_overdue() || member_.is_bound(now))) {
    status.role = PeerStatus::Role::following;
    status.leader = leader_;
  }
  return status;
}

}  // namespace ddp::protocol
