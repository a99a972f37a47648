#pragma once

#include <deque>

#include "rendezvous/protocol/messages.hpp"

namespace ddp::protocol {

/// Open a connection, and answer with answered() or failed().
struct Call {
  LinkId link = 0;
  std::variant<std::size_t, Contact> to;  ///< An entry of the endpoint's list, or a launcher's own listener.
  bool may_found = false;                 ///< If the endpoint is this machine's, take it and answer with founded().
};

/// The places at which a coordinator may be found, what each said last, and when each is called again.
class Search {
 public:
  struct Target {
    /// A listener that `refuses` may only be behind a firewall, so unlike one that is `gone` it is called again.
    enum class State { unknown, unreachable, refuses, gone, answers };

    std::variant<std::size_t, Contact> where;
    /// The address is known to have been this launcher's, so a closed listener there proves its end.
    bool is_sure = false;
    State state = State::unknown;
    PeerStatus status;  ///< If it answers.
    Contact reached;    ///< The address that led to it.
    LinkId link = 0;    ///< Of the call under way.
    TimePoint due;      ///< The next call, or the end of the wait for this one's answer.
    Duration pause{};

    const Contact* contact() const { return std::get_if<Contact>(&where); }
  };

  /// Each returns the target, which may have been there before.
  Target* add(std::size_t endpoint, TimePoint first_call);
  Target* add(const Contact& contact, bool is_sure, TimePoint now);

  Target* on_link(LinkId link);
  /// What is known of a launcher, by whichever way.
  const Target* of(const std::string& identity) const;
  /// Notes the end of a call. One that is gone is not called again.
  static void finish(Target& target, Target::State state, TimePoint now);

  std::deque<Target>& targets() { return targets_; }
  const std::deque<Target>& targets() const { return targets_; }
  TimePoint next_deadline() const;

 private:
  std::deque<Target> targets_;
};

}  // namespace ddp::protocol
