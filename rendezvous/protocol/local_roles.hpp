#pragma once

#include "rendezvous/protocol/coordinator/coordinator.hpp"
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

/// One launcher's Member and, if that falls to it, its Coordinator. It carries their messages to each other and to
/// other launchers.
class LocalRoles {
 public:
  struct Settings {
    Member::Settings member;
    std::vector<std::string> endpoints;  ///< For messages. Only the first can found the job.
    bool doubts_endpoint = false;  ///< It is told to found the job, though the endpoint may lead to another that does.
    Duration close_timeout = 2s;
  };

  /// After the member's End, once no other node needs this one. The last action.
  struct Finished {};
  /// Never a Member::Send or HangUp, which become Transmit and Close.
  using Action = std::variant<Call, Transmit, Close, Member::Action, Finished>;

  LocalRoles(Settings settings, TimePoint now);

  const Settings& settings() const { return settings_; }
  const Contact& self() const { return self_; }
  Member& member() { return member_; }
  bool coordinates() const { return coordinator_.has_value(); }
  Coordinator& coordinator() { return *coordinator_; }
  /// Whether the coordinator here was started for owning the endpoint.
  bool founded() const { return founded_; }
  bool has_followers() const { return !followers_.empty(); }
  /// Whether another launcher coordinates, as far as this one knows.
  bool follows_a_node() const { return leader_link() && !member_.was_served(); }
  bool has_leader() const { return leader_link_.has_value(); }
  /// The other launcher that it follows, or followed last.
  const std::optional<Contact>& leader() const { return leader_; }
  /// The connection to its coordinator, if that is in another process.
  std::optional<LinkId> leader_link() const { return leader_link_ == kLocal ? std::nullopt : leader_link_; }
  /// Some of the connections whose closing tells another launcher that this one has ended.
  std::vector<LinkId> member_links(std::size_t most) const;
  /// Whether the member has had its End.
  bool has_ended() const { return linger_until_.has_value(); }
  PeerStatus status(TimePoint now) const;
  const ConfigurationLog& configurations() const;
  bool has_elective_past() const;
  bool is_eligible() const;

  /// Where this node answers calls, and NodeInfo::addresses.
  void opened_listener(std::string address, std::uint16_t port, std::set<std::string> addresses);
  void host(TimePoint now);
  void step_down(TimePoint now);
  void set_leader(const Contact& leader) { leader_ = leader; }
  void follow(LinkId link, Member::Leader leader, TimePoint now);
  void emit(Action action) { actions_.push_back(std::move(action)); }
  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }
  /// Passes messages on until neither role has any.
  void deliver_all(TimePoint now);

  bool is_leader_link(LinkId link) const { return link == leader_link_; }
  bool is_follower_link(LinkId link) const { return followers_.contains(link); }
  void add_follower(LinkId link) { followers_.insert(link); }
  void closed(LinkId link, LinkEnd how, TimePoint now);
  void advance(TimePoint now);
  TimePoint next_deadline() const;
  /// Emits Finished once the member has ended and no other node needs this one.
  void try_to_finish(TimePoint now);
  bool has_finished() const { return finished_; }

 private:
  static constexpr LinkId kLocal = 0;

  bool deliver(TimePoint now);
  void perform(Member::Action action, TimePoint now);

  Settings settings_;
  Member member_;
  Contact self_;
  std::optional<Coordinator> coordinator_;
  int terms_ = 0;
  bool founded_ = false;
  std::set<LinkId> followers_;
  std::optional<LinkId> leader_link_;
  std::optional<Contact> leader_;
  std::optional<TimePoint> linger_until_;
  bool finished_ = false;
  std::vector<Action> actions_;
};

}  // namespace ddp::protocol
