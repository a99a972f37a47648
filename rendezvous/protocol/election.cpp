#include "rendezvous/protocol/election.hpp"

#include <algorithm>

#include "base/net/address.hpp"

namespace ddp::protocol {
namespace {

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

void Election::settle(TimePoint now) {
  if (is_refused_everywhere()) member_.abandon(*refusal_, now);
  if (goal_ == Goal::coordinator && is_hopeless()) member_.lose_hope(now);
  while (true) {
    roles_.deliver_all(now);
    if (const Goal wanted = choose_goal(now); wanted != goal_) begin_search(wanted, now);
    if (!should_stand(now)) break;
    roles_.host(now);
  }
  make_calls(now);
}

Election::Goal Election::choose_goal(TimePoint now) const {
  if (roles_.has_ended()) return Goal::none;
  if (!roles_.coordinates() && !member_.is_searching()) return Goal::none;
  if (!roles_.coordinates()) return member_.is_overdue() && member_.is_bound(now) ? Goal::redial : Goal::coordinator;
  if (roles_.coordinator().has_ended() || settings_.member.rules.max_nodes == 1) return Goal::none;
  if (roles_.has_elective_past() && roles_.coordinator().needs_news(now)) return Goal::coordinator;
  if (!roles_.founded()) return Goal::warn_founder;
  return settings_.doubts_endpoint && !roles_.has_followers() && roles_.configurations().latest() == nullptr
             ? Goal::rival
             : Goal::none;
}

void Election::begin_search(Goal goal, TimePoint now) {
  for (const Target& target : search_.targets()) {
    if (target.link != 0) roles_.emit(Close{target.link});
  }
  search_ = {};
  refusal_.reset();
  goal_ = goal;
  if (goal == Goal::none) return;
  search_.add(0, now);
  if (goal == Goal::redial) search_.add(*roles_.leader(), true, now);
  if (goal != Goal::coordinator) return;
  for (std::size_t index = 1; index < settings_.endpoints.size(); ++index) search_.add(index, now + kHeadStart);
  if (roles_.leader() && member_.configurations().latest() != nullptr && !member_.was_served()) {
    // Waiting to see whether it answers would only add to the silence.
    if (Target* former = search_.add(*roles_.leader(), true, now)) former->state = State::unreachable;
  }
  add_contacts(now);
  for (const auto& contact : referrals_) search_.add(contact, false, now);
  referrals_.clear();
}

void Election::add_contacts(TimePoint now) {
  if (goal_ != Goal::coordinator || !roles_.has_elective_past()) return;
  for (const auto& configuration : roles_.configurations().all()) {
    for (const auto& contact : configuration.contacts) {
      if (contact.identity != roles_.self().identity) search_.add(contact, true, now);
    }
  }
}

void Election::make_calls(TimePoint now) {
  const auto& targets = search_.targets();
  const bool heard_of_past = std::ranges::any_of(targets, [](const Target& target) {
    return target.contact() != nullptr ? target.state != State::gone && target.state != State::refuses
                                       : target.state == State::answers && target.status.elective;
  });
  const bool may_found = member_.is_searching() && !member_.is_in_attempt() && !roles_.has_leader() &&
                         !roles_.has_elective_past() && !member_.was_served() && !heard_of_past;

  for (Target& target : search_.targets()) {
    if (target.due > now) continue;
    if (target.link != 0) {
      roles_.emit(Close{target.link});
      Search::finish(target, State::unreachable, now);
      continue;
    }
    target.link = next_call_;
    next_call_ += 2;
    target.due = kNever;
    const auto* endpoint = std::get_if<std::size_t>(&target.where);
    roles_.emit(Call{target.link, target.where, may_found && endpoint != nullptr && *endpoint == 0});
  }
}

void Election::founded(LinkId link, TimePoint now) {
  Search::finish(*search_.on_link(link), State::unreachable, now);
  if (member_.is_ready() && !roles_.coordinates()) roles_.host(now);
}

void Election::answered(LinkId link, std::string address, std::uint16_t port, TimePoint now) {
  Target* target = search_.on_link(link);
  target->reached = {.address = std::move(address), .port = port};
  target->due = now + kAnswerTimeout;
  roles_.emit(Transmit{link, roles_.status(now)});
}

void Election::failed(LinkId link, std::string why, bool port_closed, TimePoint now) {
  Target* target = search_.on_link(link);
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
}

void Election::refused(LinkId link, Verdict verdict, TimePoint now) {
  const Target* target = search_.on_link(link);
  const auto reason = verdict.reason;
  // Anybody can send a refusal, so one must not end a node that has a job to go on with.
  if (target->contact() == nullptr && roles_.configurations().latest() == nullptr) {
    refusal_ = std::move(verdict);
    for (Target& other : search_.targets()) {
      if (other.state == State::unknown && other.link == 0) other.due = now;
    }
  } else if (goal_ == Goal::warn_founder && !told_of_refusal_) {
    told_of_refusal_ = true;
    roles_.emit(Notice::warning("the launcher at {} does not let this job in, and may start a second run of it: {}",
                                settings_.endpoints.front(), reason));
  }
  failed(link, reason, false, now);
}

/// Another entry of the list may yet lead to the job.
bool Election::is_refused_everywhere() const {
  return refusal_ && std::ranges::none_of(search_.targets(), [](const Target& target) {
           return target.state == State::unknown || target.state == State::answers;
         });
}

void Election::on_gone(Target& target, TimePoint now) {
  Search::finish(target, State::gone, now);
  if (!target.is_sure) return;
  const auto& identity = target.contact()->identity;
  member_.saw_gone(identity, now);
  if (roles_.leader() && roles_.leader()->identity == identity && !member_.was_served()) {
    member_.coordinator_crashed(now);
    member_.release();
  }
  if (roles_.coordinates()) roles_.coordinator().note_deaths(member_.configurations(), now);
}

void Election::on_answer(LinkId link, PeerStatus status, TimePoint now) {
  Target& target = *search_.on_link(link);
  if (target.contact() != nullptr && target.contact()->identity != status.self.identity) {
    on_gone(target, now);
    roles_.emit(Close{link});
    return;
  }
  status.self.address = target.reached.address;
  status.self.port = target.reached.port;
  if (const auto address = net::Address::parse(status.leader ? status.leader->address : "");
      address && address->is_loopback()) {
    status.leader->address = target.reached.address;
  }
  const bool is_self = status.self.identity == roles_.self().identity;
  target.status = status;
  Search::finish(target, is_self ? State::unreachable : State::answers, now);
  note_end_of_leader(status, now);
  if (status.leader && status.leader->identity != roles_.self().identity && goal_ == Goal::coordinator) {
    search_.add(*status.leader, false, now);
  }

  if (!is_self) meet(status, now);
  if (is_self || !may_follow(status, now)) {
    if (target.contact() == nullptr && !is_self)
      member_.unreachable(fmt::format("{} answers, but has no job that this node could join yet", status.self.name));
    roles_.emit(Close{link});
    return;
  }
  roles_.set_leader(status.self);
  const auto* endpoint = std::get_if<std::size_t>(&target.where);
  roles_.follow(link,
                {.place = endpoint != nullptr && status.role == Role::leading && (*endpoint == 0 || status.standalone)
                              ? settings_.endpoints[*endpoint]
                              : status.self.name,
                 .term = status.term,
                 .standalone = status.standalone},
                now);
}

void Election::note_end_of_leader(const PeerStatus& other, TimePoint now) {
  if (!roles_.leader() || member_.was_served()) return;
  const auto term = member_.leader().term;
  if (other.crashed_term == term) {
    member_.coordinator_crashed(now);
  } else if (other.self.identity == roles_.leader()->identity && other.term != term) {
    member_.coordinator_stepped_down(now);
  }
}

void Election::on_visit(LinkId link, const PeerStatus& visitor, TimePoint now) {
  if (visitor.self.identity != roles_.self().identity && !roles_.has_ended() && visitor.elective) meet(visitor, now);
  if (goal_ == Goal::coordinator && is_coordinator(visitor) && visitor.elective &&
      visitor.self.identity != roles_.self().identity) {
    search_.add(visitor.self, false, now);
  }
  roles_.emit(Transmit{link, roles_.status(now)});
}

/// What a coordinator does about another launcher that it hears from.
void Election::meet(const PeerStatus& other, TimePoint now) {
  if (!roles_.coordinates() || roles_.coordinator().has_ended()) return;
  const auto* latest = roles_.configurations().latest();
  if (latest == nullptr) {
    if ((other.elective || other.standalone) && roles_.coordinator().may_step_down(now)) {
      if (!other.standalone) referrals_ = {other.self};
      roles_.step_down(now);
    } else if (goal_ == Goal::rival && is_coordinator(other)) {
      member_.abandon(
          Verdict::abandoned(fmt::format("cannot join: this node, {}, and the one at {} both coordinate, as only one "
                                         "with --node-rank 0 or is_host=1 may. Give each node its own rank.",
                                         roles_.self().name, settings_.endpoints.front()),
                             Refusal{}.exit_status),
          now);
    }
  } else if (other.incarnation != latest->incarnation) {
    // The one at the endpoint is the younger, or it would have been found.
    if (!roles_.founded() || !other.training || !other.elective) return;
    roles_.coordinator().abandon(
        Verdict::abandoned(fmt::format("this job was already running, coordinated by {}. Start these "
                                       "nodes again to join it, or give them another --rdzv-id.",
                                       other.self.name)),
        now);
  } else if (other.role == Role::leading || (other.role == Role::candidate && outranks(other, roles_.status(now)))) {
    if (!roles_.coordinator().may_step_down(now)) return;
    referrals_ = {other.self};
    roles_.step_down(now);
    goal_ = Goal::none;  // What the last search found is too old to choose by.
  }
}

bool Election::may_follow(const PeerStatus& other, TimePoint now) const {
  if (roles_.coordinates() || !member_.is_ready() || !is_coordinator(other)) return false;
  if (member_.is_bound(now) && roles_.leader()->identity != other.self.identity) return false;
  // The next job at this endpoint must not be handed the verdict of this one.
  const bool keeps_to_its_run =
      roles_.has_elective_past() || (roles_.configurations().verdict() != nullptr && !other.standalone);
  return !keeps_to_its_run || other.incarnation == roles_.configurations().latest()->incarnation;
}

bool Election::should_stand(TimePoint now) const {
  if (roles_.coordinates() || goal_ != Goal::coordinator || !member_.is_ready() || member_.is_bound(now) ||
      !roles_.is_eligible()) {
    return false;
  }
  return std::ranges::none_of(search_.targets(), [&](const Target& target) {
    if (target.state == State::unknown) {
      const Contact* contact = target.contact();
      return contact != nullptr && (!target.is_sure || goes_before(*contact, roles_.self()));
    }
    const PeerStatus& other = target.status;
    if (target.state != State::answers || other.incarnation != roles_.configurations().latest()->incarnation)
      return false;
    return is_coordinator(other) || other.role == Role::following ||
           (other.eligible && goes_before(other.self, roles_.self()));
  });
}

/// Whether half of the last configuration's votes are gone, too late to be struck off.
bool Election::is_hopeless() const {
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
