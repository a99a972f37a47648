#pragma once

#include "rendezvous/protocol/election.hpp"

namespace ddp::protocol {

/// All that one launcher decides about its job's membership: it is a Member, holds an Election when it has no
/// coordinator, and becomes the Coordinator if that falls to it. Pure, like its parts.
class Participant {
 public:
  using Settings = LocalRoles::Settings;
  using Action = LocalRoles::Action;
  using Finished = LocalRoles::Finished;

  Participant(Settings settings, TimePoint now) : roles_(std::move(settings), now) { settle(now); }
  Participant(Participant&&) = delete;

  /// After a change to either, settle() must come before take_actions().
  LocalRoles& roles() { return roles_; }
  const LocalRoles& roles() const { return roles_; }
  Member& member() { return roles_.member(); }
  void settle(TimePoint now);

  /// Calls have odd ids. Connections that others open must have even ones, from 2 up.
  void founded(LinkId link, TimePoint now);
  void answered(LinkId link, std::string address, std::uint16_t port, TimePoint now);
  /// `port_closed`: nothing of this job's listens there.
  void failed(LinkId link, std::string why, bool port_closed, TimePoint now);
  /// The host will never let this node in, or this node cannot do what it was told to.
  void refused(LinkId link, Verdict verdict, TimePoint now);
  void receive(LinkId link, const Message& message, TimePoint now);
  void closed(LinkId link, LinkEnd how, TimePoint now);

  /// To be called at next_deadline(); more often does no harm.
  void advance(TimePoint now);
  TimePoint next_deadline() const;
  std::vector<Action> take_actions() { return roles_.take_actions(); }

 private:
  LocalRoles roles_;
  Election election_{roles_};
  std::set<LinkId> visitors_;  // Have sent their PeerStatus, and may send a Join next.
};

}  // namespace ddp::protocol
