// How a Participant routes messages between its parts and its connections.

#include "rendezvous/protocol/participant.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::protocol {

Participant::Participant(Settings settings, TimePoint now)
    : settings_(std::move(settings)),
      member_(settings_.member, join(settings_.endpoints, ","), now),
      self_{.identity = settings_.member.node.identity, .name = settings_.member.node.name} {
  settle(now);
}

void Participant::opened_listener(std::string address, std::uint16_t port, std::set<std::string> addresses) {
  self_.address = address;
  self_.port = port;
  member_.set_listener(std::move(address), port, std::move(addresses));
}

void Participant::receive(LinkId link, const Message& message, TimePoint now) {
  const auto* status = std::get_if<PeerStatus>(&message);
  const auto* join = std::get_if<Join>(&message);
  if (link == leader_link_) {
    member_.receive(message, now);
  } else if (std::holds_alternative<Detach>(message)) {
    actions_.emplace_back(Close{link});
    return closed(link, LinkEnd::broken, now);
  } else if (followers_.contains(link)) {
    coordinator_->receive(link, message, now);
  } else if (Target* target = search_.on_link(link)) {
    if (status != nullptr) on_answer(*target, *status, now);
  } else if (status != nullptr && visitors_.insert(link).second) {
    on_visit(link, *status, now);
  } else if (visitors_.erase(link) != 0 && join != nullptr && coordinator_ && !join->node.hosts_coordinator()) {
    followers_.insert(link);
    coordinator_->receive(link, message, now);
    if (search_goal_ == SearchGoal::coordinator) add_contacts(now);
  } else {
    if (join != nullptr) actions_.emplace_back(Transmit{link, Dropped{}});
    actions_.emplace_back(Close{link});
  }
  settle(now);
}

void Participant::closed(LinkId link, LinkEnd how, TimePoint now) {
  if (search_.on_link(link) != nullptr) return failed(link, "the connection was closed", false, now);
  visitors_.erase(link);
  if (link == leader_link_) member_.disconnected(how, now);
  if (followers_.erase(link) != 0) coordinator_->disconnected(link, how, now);
  settle(now);
}

std::vector<LinkId> Participant::member_links(std::size_t most) const {
  if (const auto link = leader_link()) return {*link};
  return {followers_.begin(), std::next(followers_.begin(), static_cast<long>(std::min(most, followers_.size())))};
}

void Participant::advance(TimePoint now) {
  member_.advance(now);
  if (coordinator_) coordinator_->advance(now);
  settle(now);
}

TimePoint Participant::next_deadline() const {
  if (finished_) return kNever;
  return std::min({member_.next_deadline(), coordinator_ ? coordinator_->next_deadline() : kNever,
                   search_.next_deadline(), linger_until_.value_or(kNever)});
}

void Participant::settle(TimePoint now) {
  if (finished_) return;
  if (is_refused_everywhere()) member_.abandon(*refusal_, now);
  if (search_goal_ == SearchGoal::coordinator && is_hopeless()) member_.lose_hope(now);
  while (true) {
    while (deliver(now)) continue;
    if (const SearchGoal wanted = search_goal(now); wanted != search_goal_) begin_search(wanted, now);
    if (!should_stand(now)) break;
    host(now);
  }
  make_calls(now);

  if (!linger_until_ || (now < *linger_until_ && !followers_.empty())) return;
  finished_ = true;
  for (const LinkId link : followers_) actions_.emplace_back(Close{link});
  actions_.emplace_back(Finished{});
}

/// Returns whether there was anything to deliver.
bool Participant::deliver(TimePoint now) {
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

void Participant::perform(Member::Action action, TimePoint now) {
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

void Participant::host(TimePoint now) {
  founded_ = !has_elective_past();
  JobRules rules = member_.rules();
  rules.expected_names = settings_.member.rules.expected_names;
  const bool may_have_successor = rules.allows_successor();
  coordinator_.emplace(
      Coordinator::Settings{.rules = std::move(rules),
                            .identity = fmt::format("{}/{}", self_.identity, terms_++),
                            .hears_from_past_by = may_have_successor ? now + kTimeToHearFromPast : TimePoint::min()},
      now);
  leader_.reset();
  follow(kLocal, {.place = self_.name, .term = coordinator_->term(), .is_local = true}, now);
}

void Participant::follow(LinkId link, Member::Leader leader, TimePoint now) {
  // The old coordinator must hear Detach before this node can back another, or it could take a later close for proof
  // that none was backed.
  member_.hang_up();
  for (auto& action : member_.take_actions()) perform(std::move(action), now);
  leader_link_ = link;
  member_.join(std::move(leader), now);
}

void Participant::step_down(TimePoint now) {
  for (const LinkId link : std::exchange(followers_, {})) {
    actions_.emplace_back(Transmit{link, Dropped{}});
    actions_.emplace_back(Close{link});
  }
  coordinator_.reset();
  leader_link_.reset();
  member_.coordinator_stepped_down(now);
  deliver(now);
}

const ConfigurationLog& Participant::configurations() const {
  return coordinator_ ? coordinator_->configurations() : member_.configurations();
}

bool Participant::has_elective_past() const {
  const auto* latest = configurations().latest();
  return latest != nullptr && latest->elective;
}

bool Participant::is_eligible() const {
  const auto lists_this_node = [this](const Configuration& configuration) {
    return std::ranges::count(configuration.contacts, self_.identity, &Contact::identity) != 0;
  };
  return has_elective_past() && std::ranges::any_of(configurations().all(), lists_this_node);
}

PeerStatus Participant::status(TimePoint now) const {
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
