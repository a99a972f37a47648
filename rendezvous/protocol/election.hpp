#pragma once

#include "rendezvous/protocol/local_roles.hpp"

namespace ddp::protocol {

/// Finds a coordinator for this launcher, or finds that it must be one. A poor choice only costs time: safety rests on
/// the Quorum, and on a member that is bound choosing none.
///
/// A node with no past calls the endpoint, and founds the job if that is its own. One that has lost its coordinator
/// calls the contacts in its configurations. It joins any that coordinates, and otherwise the first of them that
/// answers becomes a candidate. Candidates search on and give way to each other, until one has a majority.
class Election {
 public:
  explicit Election(LocalRoles& roles) : roles_(roles) {}

  /// Takes whatever steps the state now allows, and makes the calls that are due.
  void settle(TimePoint now);
  TimePoint next_deadline() const { return search_.next_deadline(); }
  void on_visit(LinkId link, const PeerStatus& visitor, TimePoint now);
  /// To be called when it may know of more configurations.
  void add_contacts(TimePoint now);

  /// Whether that is one of its calls, as the functions below require. Participant describes them.
  bool is_calling(LinkId link) { return search_.on_link(link) != nullptr; }
  void founded(LinkId link, TimePoint now);
  void answered(LinkId link, std::string address, std::uint16_t port, TimePoint now);
  void failed(LinkId link, std::string why, bool port_closed, TimePoint now);
  void refused(LinkId link, Verdict verdict, TimePoint now);
  void on_answer(LinkId link, PeerStatus status, TimePoint now);

 private:
  using Target = Search::Target;

  /// What the calls are for.
  enum class Goal {
    none,
    redial,        ///< Its link seems stuck, and it has promised to back no other coordinator.
    coordinator,   ///< It has none, or is one that lacks a majority or news.
    rival,         ///< See doubts_endpoint.
    warn_founder,  ///< It coordinates elsewhere, and a new launcher at the endpoint must not start a second group.
  };

  Goal choose_goal(TimePoint now) const;
  void begin_search(Goal goal, TimePoint now);
  void make_calls(TimePoint now);
  void on_gone(Target& target, TimePoint now);
  void note_end_of_leader(const PeerStatus& other, TimePoint now);
  void meet(const PeerStatus& other, TimePoint now);
  bool may_follow(const PeerStatus& other, TimePoint now) const;
  bool should_stand(TimePoint now) const;
  bool is_hopeless() const;
  bool is_refused_everywhere() const;

  LocalRoles& roles_;
  Member& member_ = roles_.member();
  const LocalRoles::Settings& settings_ = roles_.settings();
  Goal goal_ = Goal::none;
  Search search_;
  std::vector<Contact> referrals_;  // For the next search.
  LinkId next_call_ = 1;
  std::optional<Verdict> refusal_;
  bool told_of_refusal_ = false;
};

}  // namespace ddp::protocol
