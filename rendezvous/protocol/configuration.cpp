#include "rendezvous/protocol/configuration.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"

namespace ddp::protocol {
namespace {

bool is_binding(const Configuration& configuration) { return configuration.stage != Configuration::Stage::drafted; }

}  // namespace

bool goes_before(const Contact& left, const Contact& right) {
  if (natural_less(left.name, right.name)) return true;
  return !natural_less(right.name, left.name) && left.identity < right.identity;
}

bool ConfigurationLog::learn(const Configuration& configuration) {
  const bool is_enacted = configuration.stage == Configuration::Stage::enacted;
  if (!all_.empty() && all_.front().incarnation != configuration.incarnation) {
    if (latest() != nullptr && !is_enacted) return false;
    all_.clear();
  }
  bool news = true;
  if (const auto known = std::ranges::find_if(all_, [&](const Configuration& each) { return each.is(configuration); });
      known != all_.end()) {
    news = configuration.stage > known->stage;
    known->stage = std::max(known->stage, configuration.stage);
  } else if (const auto* last = enacted(); last != nullptr && configuration.number <= last->number) {
    return false;
  } else {
    all_.insert(std::ranges::upper_bound(all_, configuration.number, {}, &Configuration::number), configuration);
  }
  if (is_enacted)
    std::erase_if(all_, [&](const Configuration& each) {
      return each.number <= configuration.number && !each.is(configuration);
    });
  return news;
}

void ConfigurationLog::note_gone(const std::string& identity) {
  for (auto& configuration : all_) {
    for (auto& contact : configuration.contacts)
      contact.gone |= configuration.own_votes > 0 && contact.identity == identity;
  }
}

const Configuration* ConfigurationLog::find(const Configuration& like) const {
  const auto found = std::ranges::find_if(all_, [&](const Configuration& each) { return each.is(like); });
  return found == all_.end() ? nullptr : &*found;
}

const Configuration* ConfigurationLog::enacted() const {
  return !all_.empty() && all_.front().stage == Configuration::Stage::enacted ? &all_.front() : nullptr;
}

const Configuration* ConfigurationLog::base() const {
  const auto found = std::ranges::find_if(all_, is_binding);
  return found == all_.end() ? nullptr : &*found;
}

const Configuration* ConfigurationLog::latest() const {
  const auto found = std::find_if(all_.rbegin(), all_.rend(), is_binding);
  return found == all_.rend() ? nullptr : &*found;
}

const Verdict* ConfigurationLog::verdict() const {
  for (const auto& configuration : std::views::reverse(all_)) {
    const auto& verdict = configuration.verdict;
    if (is_binding(configuration)) return verdict ? &*verdict : nullptr;
    if (verdict && verdict->kind == Verdict::Kind::succeeded) return &*verdict;
  }
  return nullptr;
}

}  // namespace ddp::protocol
