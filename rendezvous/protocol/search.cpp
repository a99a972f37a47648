#include "rendezvous/protocol/search.hpp"

#include <algorithm>

namespace ddp::protocol {

constexpr Duration kFirstPause = 2ms;
constexpr Duration kLongestPause = 500ms;
/// Bounds what callers can make this node remember.
constexpr std::size_t kMostReferrals = 128;

Search::Target* Search::add(std::size_t endpoint, TimePoint first_call) {
  return &targets_.emplace_back(Target{.where = endpoint, .due = first_call});
}

Search::Target* Search::add(const Contact& contact, bool is_sure, TimePoint now) {
  if (contact.port == 0) return nullptr;
  for (Target& target : targets_) {
    const Contact* known = target.contact();
    if (known != nullptr && known->identity == contact.identity &&
        (target.is_sure || known->address == contact.address)) {
      return &target;
    }
  }
  if (!is_sure && targets_.size() >= kMostReferrals) return nullptr;
  return &targets_.emplace_back(Target{.where = contact, .is_sure = is_sure, .due = now});
}

Search::Target* Search::on_link(LinkId link) {
  const auto found = std::ranges::find(targets_, link, &Target::link);
  return link == 0 || found == targets_.end() ? nullptr : &*found;
}

const Search::Target* Search::of(const std::string& identity) const {
  const Target* found = nullptr;
  for (const Target& target : targets_) {
    if (target.state == Target::State::answers && target.status.self.identity == identity) return &target;
    if (target.contact() != nullptr && target.contact()->identity == identity) found = &target;
  }
  return found;
}

void Search::finish(Target& target, Target::State state, TimePoint now) {
  target.state = state;
  target.link = 0;
  target.pause = std::clamp(target.pause * 3 / 2, kFirstPause, kLongestPause);
  target.due = state == Target::State::gone ? kNever : now + target.pause;
}

TimePoint Search::next_deadline() const {
  auto next = kNever;
  for (const Target& target : targets_) next = std::min(next, target.due);
  return next;
}

}  // namespace ddp::protocol
