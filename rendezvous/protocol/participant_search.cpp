// How a Participant finds a coordinator, or finds that it must be one. A poor choice among them only costs time:
// safety rests on the Quorum, and on a member that is bound choosing none.

#include <algorithm>

#include "base/net/address.hpp"
#include "base/text.hpp"
#include "rendezvous/protocol/participant.hpp"

namespace ddp::protocol {
namespace {

using namespace std::chrono_literals;
using Role = PeerStatus::Role;
using State = Search::Target::State;

/// The first entry nearly always has the job, so the rest of a list is not troubled at once.
constexpr Duration kHeadStart = 1s;
constexpr Duration kAnswerTimeout = 2s;

bool is_coordinator(const PeerStatus& status) { return status.role == Role::candidate || status.role == Role::leading; }

bool outranks(const PeerStatus& left, const PeerStatus& right) {
  return left.seniority != right.seniority ? left.seniority > right.seniority : goes_before(left.self, right.self);
}

}  // namespace

Participant::SearchGoal Participant::search_goal(TimePoint now) const {
  if (linger_until_) return SearchGoal::none;
  if (!coordinator_ && !member_.is_searching()) return SearchGoal::none;
  if (!coordinator_)
    return member_.is_overdue() && member_.is_bound(now) ? SearchGoal::redial : SearchGoal::coordinator;
  if (coordinator_->has_ended() || settings_.member.rules.max_nodes == 1) return SearchGoal::none;
  if (has_elective_past() && coordinator_->needs_news(now)) return SearchGoal::coordinator;
  if (!founded_) return SearchGoal::warn_founder;
  return settings_.doubts_endpoint && followers_.empty() && configurations().latest() == nullptr ? SearchGoal::rival
                                                                                                 : SearchGoal::none;
}

void Participant::begin_search(SearchGoal search_goal, TimePoint now) {
  for (const Target& target : search_.targets()) {
    if (target.link != 0) actions_.emplace_back(Close{target.link});
  }
  search_ = {};
  refusal_.reset();
  search_goal_ = search_goal;
  if (search_goal == SearchGoal::none) return;
  search_.add(0, now);
  if (search_goal == SearchGoal::redial) search_.add(*leader_, true, now);
  if (search_goal != SearchGoal::coordinator) return;
  for (std::size_t index = 1; index < settings_.endpoints.size(); ++index) search_.add(index, now + kHeadStart);
  if (leader_ && member_.configurations().latest() != nullptr && !member_.was_served()) {
    // Waiting to see whether it answers would only add to the silence.
    if (Target* former = search_.add(*leader_, true, now)) former->state = State::unreachable;
  }
  add_contacts(now);
  for (const auto& contact : std::exchange(referrals_, {})) search_.add(contact, false, now);
}

void Participant::add_contacts(TimePoint now) {
  if (!has_elective_past()) return;
  for (const auto& configuration : configurations().all()) {
    for (const auto& contact : configuration.contacts) {
      if (contact.identity != self_.identity) search_.add(contact, true, now);
    }
  }
}

void Participant::make_calls(TimePoint now) {
  const auto& targets = search_.targets();
  const bool heard_of_past = std::ranges::any_of(targets, [](const Target& target) {
    return target.contact() != nullptr ? target.state != State::gone && target.state != State::refuses
                                       : target.state == State::answers && target.status.elective;
  });
  const bool may_found = member_.is_searching() && !member_.is_in_attempt() && !leader_link_ && !has_elective_past() &&
                         !member_.was_served() && !heard_of_past;

  for (Target& target : search_.targets()) {
    if (target.due > now) continue;
    if (target.link != 0) {
      actions_.emplace_back(Close{target.link});
      Search::finish(target, State::unreachable, now);
      continue;
    }
    target.link = std::exchange(next_call_, next_call_ + 2);
    target.due = kNever;
    const auto* endpoint = std::get_if<std::size_t>(&target.where);
    actions_.emplace_back(Call{target.link, target.where, may_found && endpoint != nullptr && *endpoint == 0});
  }
}

void Participant::founded(LinkId link, TimePoint now) {
  Target* target = search_.on_link(link);
  if (target == nullptr) return;
  Search::finish(*target, State::unreachable, now);
  if (member_.is_ready() && !coordinator_) host(now);
  settle(now);
}

void Participant::answered(LinkId link, std::string address, std::uint16_t port, TimePoint now) {
  Target* target = search_.on_link(link);
  if (target == nullptr) return;
  target->reached = {.address = std::move(address), .port = port};
  target->due = now + kAnswerTimeout;
  actions_.emplace_back(Transmit{link, status(now)});
}

void Participant::failed(LinkId link, std::string why, bool port_closed, TimePoint now) {
  Target* target = search_.on_link(link);
  if (target == nullptr) return;
  const auto* endpoint = std::get_if<std::size_t>(&target->where);
  if (endpoint != nullptr && *endpoint == 0) {
    member_.unreachable(std::move(why));
    if (port_closed) member_.saw_endpoint_closed(now);
  }
  // A firewall can refuse calls too, so a refusal counts as proof only after a crash that is certain.
  if (!port_closed || endpoint != nullptr) {
    Search::finish(*target, State::unreachable, now);
  } else if (member_.crashed_term().empty()) {
    Search::finish(*target, State::refuses, now);
  } else {
    on_gone(*target, now);
  }
  settle(now);
}

void Participant::refused(LinkId link, Verdict verdict, TimePoint now) {
  const Target* target = search_.on_link(link);
  if (target == nullptr) return;
  const auto reason = verdict.reason;
  // Anybody can send a refusal, so one must not end a node that has a job to go on with.
  if (target->contact() == nullptr && configurations().latest() == nullptr) {
    refusal_ = std::move(verdict);
    for (Target& other : search_.targets())
      other.due = other.state == State::unknown && other.link == 0 ? now : other.due;
  } else if (search_goal_ == SearchGoal::warn_founder && !std::exchange(told_of_refusal_, true)) {
    actions_.emplace_back(
        Notice{Notice::Level::warning,
               fmt::format("the launcher at {} does not let this job in, and may start a second run of it: {}",
                           settings_.endpoints.front(), reason)});
  }
  failed(link, reason, false, now);
}

/// Another entry of the list may yet lead to the job.
bool Participant::is_refused_everywhere() const {
  return refusal_ && std::ranges::none_of(search_.targets(), [](const Target& target) {
           return target.state == State::unknown || target.state == State::answers;
         });
}

void Participant::on_gone(Target& target, TimePoint now) {
  Search::finish(target, State::gone, now);
  if (!target.is_sure) return;
  const auto& identity = target.contact()->identity;
  member_.saw_gone(identity, now);
  if (leader_ && leader_->identity == identity && !member_.was_served()) {
    member_.coordinator_crashed(now);
    member_.release();
  }
  if (coordinator_) coordinator_->note_deaths(member_.configurations(), now);
}

void Participant::on_answer(Target& target, PeerStatus status, TimePoint now) {
  const LinkId link = target.link;
  if (target.contact() != nullptr && target.contact()->identity != status.self.identity) {
    on_gone(target, now);
    actions_.emplace_back(Close{link});
    return;
  }
  status.self.address = target.reached.address;
  status.self.port = target.reached.port;
  if (const auto address = net::Address::parse(status.leader ? status.leader->address : "");
      address && address->is_loopback()) {
    status.leader->address = target.reached.address;
  }
  const bool is_self = status.self.identity == self_.identity;
  target.status = status;
  Search::finish(target, is_self ? State::unreachable : State::answers, now);
  note_end_of_leader(status, now);
  if (status.leader && status.leader->identity != self_.identity && search_goal_ == SearchGoal::coordinator) {
    search_.add(*status.leader, false, now);
  }

  if (!is_self) meet(status, now);
  if (is_self || !may_follow(status, now)) {
    if (target.contact() == nullptr && !is_self)
      member_.unreachable(fmt::format("{} answers, but has no job that this node could join yet", status.self.name));
    actions_.emplace_back(Close{link});
    return;
  }
  leader_ = status.self;
  const auto* endpoint = std::get_if<std::size_t>(&target.where);
  follow(link,
         {.place = endpoint != nullptr && status.role == Role::leading && (*endpoint == 0 || status.standalone)
                       ? settings_.endpoints[*endpoint]
                       : status.self.name,
          .term = status.term,
          .standalone = status.standalone},
         now);
}

void Participant::note_end_of_leader(const PeerStatus& other, TimePoint now) {
  if (!leader_ || member_.was_served()) return;
  const auto term = member_.leader().term;
  if (other.crashed_term == term) {
    member_.coordinator_crashed(now);
  } else if (other.self.identity == leader_->identity && other.term != term) {
    member_.coordinator_stepped_down(now);
  }
}

void Participant::on_visit(LinkId link, const PeerStatus& visitor, TimePoint now) {
  if (visitor.self.identity != self_.identity && !linger_until_ && visitor.elective) meet(visitor, now);
  if (search_goal_ == SearchGoal::coordinator && is_coordinator(visitor) && visitor.elective &&
      visitor.self.identity != self_.identity) {
    search_.add(visitor.self, false, now);
  }
  actions_.emplace_back(Transmit{link, status(now)});
}

/// What a coordinator does about another launcher that it hears from.
void Participant::meet(const PeerStatus& other, TimePoint now) {
  if (!coordinator_ || coordinator_->has_ended()) return;
  const auto* latest = configurations().latest();
  if (latest == nullptr) {
    if ((other.elective || other.standalone) && coordinator_->may_step_down(now)) {
      if (!other.standalone) referrals_ = {other.self};
      step_down(now);
    } else if (search_goal_ == SearchGoal::rival && is_coordinator(other)) {
      member_.abandon(
          Verdict::abandoned(fmt::format("cannot join: this node, {}, and the one at {} both coordinate, as only one "
                                         "with --node-rank 0 or is_host=1 may. Give each node its own rank.",
                                         self_.name, settings_.endpoints.front()),
                             Refusal{}.exit_status),
          now);
    }
  } else if (other.incarnation != latest->incarnation) {
    // The one at the endpoint is the younger, or it would have been found.
    if (!founded_ || !other.training || !other.elective) return;
    coordinator_->abandon(Verdict::abandoned(fmt::format("this job was already running, coordinated by {}. Start these "
                                                         "nodes again to join it, or give them another --rdzv-id.",
                                                         other.self.name)),
                          now);
  } else if (other.role == Role::leading || (other.role == Role::candidate && outranks(other, status(now)))) {
    if (!coordinator_->may_step_down(now)) return;
    referrals_ = {other.self};
    step_down(now);
    search_goal_ = SearchGoal::none;  // What the last search found is too old to choose by.
  }
}

bool Participant::may_follow(const PeerStatus& other, TimePoint now) const {
  if (coordinator_ || !member_.is_ready() || !is_coordinator(other)) return false;
  if (member_.is_bound(now) && leader_->identity != other.self.identity) return false;
  // The next job at this endpoint must not be handed the verdict of this one.
  const bool keeps_to_its_run = has_elective_past() || (configurations().verdict() != nullptr && !other.standalone);
  return !keeps_to_its_run || other.incarnation == configurations().latest()->incarnation;
}

bool Participant::should_stand(TimePoint now) const {
  if (coordinator_ || search_goal_ != SearchGoal::coordinator || !member_.is_ready() || member_.is_bound(now) ||
      !is_eligible()) {
    return false;
  }
  return std::ranges::none_of(search_.targets(), [&](const Target& target) {
    if (target.state == State::unknown) {
      const Contact* contact = target.contact();
      return contact != nullptr && (!target.is_sure || goes_before(*contact, self_));
    }
    const PeerStatus& other = target.status;
    if (target.state != State::answers || other.incarnation != configurations().latest()->incarnation) return false;
    return is_coordinator(other) || other.role == Role::following || (other.eligible && goes_before(other.self, self_));
  });
}

/// Whether half of the last configuration's votes are gone, too late to be struck off.
bool Participant::is_hopeless() const {
  const auto* enacted = member_.configurations().enacted();
  if (enacted == nullptr || !enacted->elective) return false;
  int counted = enacted->total_votes;
  int gone = 0;
  for (const auto& contact : enacted->contacts) {
    const Target* target = search_.of(contact.identity);
    if (contact.gone) {
      counted -= contact.votes;
    } else if (target != nullptr &&
               (target->state == State::gone || (target->state == State::refuses && member_.may_be_left_behind()))) {
      gone += contact.votes;
    }
  }
  return 2 * gone >= counted;
}

}  // namespace ddp::protocol
