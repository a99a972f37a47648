#pragma once

#include "rendezvous/protocol/coordinator.hpp"
#include "rendezvous/protocol/member.hpp"
#include "rendezvous/protocol/search.hpp"

namespace ddp::protocol {

/// Carry a message, or end a connection. Neither is answered.
struct Transmit {
  LinkId link = 0;
  Message message;
};
struct Close {
  LinkId link = 0;
};

/// All that one launcher decides about its job's membership: it is a Member, searches for a coordinator when it has
/// none, and becomes the Coordinator if that falls to it. Pure, like its parts.
///
/// A node with no past calls the endpoint, and founds the job if that is its own. One that has lost its coordinator
/// calls the contacts in its configurations. It joins any that coordinates, and otherwise the first of them that
/// answers becomes a candidate. Candidates search on and give way to each other, until one has a majority.
class Participant {
 public:
  struct Settings {
    Member::Settings member;
    std::vector<std::string> endpoints;  ///< For messages. Only the first can found the job.
    bool doubts_endpoint = false;  ///< It is told to found the job, though the endpoint may lead to another that does.
    Duration close_timeout = std::chrono::seconds(2);
  };

  /// After the member's End, once no other node needs this one. The last action.
  struct Finished {};
  /// Never a Member::Send or HangUp, which become Transmit and Close.
  using Action = std::variant<Call, Transmit, Close, Member::Action, Finished>;

  Participant(Settings settings, TimePoint now);

  /// After any call on it, settle() must come before take_actions().
  Member& member() { return member_; }
  void settle(TimePoint now);
  bool coordinates() const { return coordinator_.has_value(); }
  /// Whether another launcher does, as far as this one knows.
  bool follows_a_node() const { return leader_link() && !member_.was_served(); }
  /// The connection to its coordinator, if that is in another process.
  std::optional<LinkId> leader_link() const { return leader_link_ == kLocal ? std::nullopt : leader_link_; }
  /// Some of the connections whose closing tells another launcher that this one has ended.
  std::vector<LinkId> member_links(std::size_t most) const;

  /// Where this node answers calls, and NodeInfo::addresses.
  void opened_listener(std::string address, std::uint16_t port, std::set<std::string> addresses);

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
  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }

 private:
  using Target = Search::Target;

  /// What the calls are for.
  enum class SearchGoal {
    none,
    redial,        ///< Its link seems stuck, and it has promised to back no other coordinator.
    coordinator,   ///< It has none, or is one that lacks a majority or news.
    rival,         ///< See doubts_endpoint.
    warn_founder,  ///< It coordinates elsewhere, and a new launcher at the endpoint must not start a second group.
  };

  static constexpr LinkId kLocal = 0;

  bool deliver(TimePoint now);
  void perform(Member::Action action, TimePoint now);

  SearchGoal search_goal(TimePoint now) const;
  void begin_search(SearchGoal search_goal, TimePoint now);
  void add_contacts(TimePoint now);
  void make_calls(TimePoint now);
  void on_answer(Target& target, PeerStatus status, TimePoint now);
  void on_visit(LinkId link, const PeerStatus& visitor, TimePoint now);
  void on_gone(Target& target, TimePoint now);
  void note_end_of_leader(const PeerStatus& other, TimePoint now);
  void follow(LinkId link, Member::Leader leader, TimePoint now);
  void meet(const PeerStatus& other, TimePoint now);
  bool may_follow(const PeerStatus& other, TimePoint now) const;
  bool should_stand(TimePoint now) const;
  bool is_hopeless() const;
  bool is_refused_everywhere() const;
  void host(TimePoint now);
  void step_down(TimePoint now);

  PeerStatus status(TimePoint now) const;
  const ConfigurationLog& configurations() const;
  bool has_elective_past() const;
  bool is_eligible() const;

  Settings settings_;
  Member member_;
  Contact self_;
  std::optional<Coordinator> coordinator_;
  int terms_ = 0;
  bool founded_ = false;  // The coordinator here was started for owning the endpoint.
  std::set<LinkId> followers_;
  std::set<LinkId> visitors_;

  std::optional<LinkId> leader_link_;
  std::optional<Contact> leader_;   // Also the last one.
  std::vector<Contact> referrals_;  // For the next search.
  SearchGoal search_goal_ = SearchGoal::none;
  Search search_;
  LinkId next_call_ = 1;
  std::optional<Verdict> refusal_;
  bool told_of_refusal_ = false;

  std::optional<TimePoint> linger_until_;
  bool finished_ = false;
  std::vector<Action> actions_;
};

}  // namespace ddp::protocol
