#include "rendezvous/protocol/participant.hpp"

#include <algorithm>

namespace ddp::protocol {

void Participant::receive(LinkId link, const Message& message, TimePoint now) {
  const auto* status = std::get_if<PeerStatus>(&message);
  const auto* join = std::get_if<Join>(&message);
  if (roles_.is_leader_link(link)) {
    member().receive(message, now);
  } else if (std::holds_alternative<Detach>(message)) {
    roles_.emit(Close{link});
    return closed(link, LinkEnd::broken, now);
  } else if (roles_.is_follower_link(link)) {
    roles_.coordinator().receive(link, message, now);
  } else if (election_.is_calling(link)) {
    if (status != nullptr) election_.on_answer(link, *status, now);
  } else if (status != nullptr && !visitors_.contains(link)) {
    visitors_.insert(link);
    election_.on_visit(link, *status, now);
  } else if (visitors_.contains(link) && join != nullptr && roles_.coordinates() && !join->node.hosts_coordinator()) {
    visitors_.erase(link);
    roles_.add_follower(link);
    roles_.coordinator().receive(link, message, now);
    election_.add_contacts(now);
  } else {
    visitors_.erase(link);
    if (join != nullptr) roles_.emit(Transmit{link, Dropped{}});
    roles_.emit(Close{link});
  }
  settle(now);
}

void Participant::closed(LinkId link, LinkEnd how, TimePoint now) {
  if (election_.is_calling(link)) return failed(link, "the connection was closed", false, now);
  visitors_.erase(link);
  roles_.closed(link, how, now);
  settle(now);
}

void Participant::founded(LinkId link, TimePoint now) {
  if (!election_.is_calling(link)) return;
  election_.founded(link, now);
  settle(now);
}

void Participant::answered(LinkId link, std::string address, std::uint16_t port, TimePoint now) {
  if (election_.is_calling(link)) election_.answered(link, std::move(address), port, now);
}

void Participant::failed(LinkId link, std::string why, bool port_closed, TimePoint now) {
  if (!election_.is_calling(link)) return;
  election_.failed(link, std::move(why), port_closed, now);
  settle(now);
}

void Participant::refused(LinkId link, Verdict verdict, TimePoint now) {
  if (!election_.is_calling(link)) return;
  election_.refused(link, std::move(verdict), now);
  settle(now);
}

void Participant::advance(TimePoint now) {
  roles_.advance(now);
  settle(now);
}

TimePoint Participant::next_deadline() const {
  return roles_.has_finished() ? kNever : std::min(roles_.next_deadline(), election_.next_deadline());
}

void Participant::settle(TimePoint now) {
  if (roles_.has_finished()) return;
  election_.settle(now);
  roles_.try_to_finish(now);
}

}  // namespace ddp::protocol
