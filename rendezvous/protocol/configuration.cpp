#include "rendezvous/protocol/configuration.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"

namespace ddp::membership {
namespace {

bool is_binding(const Charter& charter) { return charter.stage != Charter::Stage::drafted; }

}  // namespace

bool goes_before(const Contact& left, const Contact& right) {
  if (natural_less(left.name, right.name)) return true;
  return !natural_less(right.name, left.name) && left.identity < right.identity;
}

bool Charters::learn(const Charter& charter) {
  const bool is_enacted = charter.stage == Charter::Stage::enacted;
  if (!all_.empty() && all_.front().lineage != charter.lineage) {
    if (latest() != nullptr && !is_enacted) return false;
    all_.clear();
  }
  bool news = true;
  if (const auto known = std::ranges::find_if(all_, [&](const Charter& each) { return each.is(charter); });
      known != all_.end()) {
    news = charter.stage > known->stage;
    known->stage = std::max(known->stage, charter.stage);
  } else if (const auto* last = enacted(); last != nullptr && charter.number <= last->number) {
    return false;
  } else {
    all_.insert(std::ranges::upper_bound(all_, charter.number, {}, &Charter::number), charter);
  }
  if (is_enacted)
    std::erase_if(all_, [&](const Charter& each) { return each.number <= charter.number && !each.is(charter); });
  return news;
}

void Charters::note_gone(const std::string& identity) {
  for (auto& charter : all_) {
    for (auto& contact : charter.contacts) contact.gone |= charter.own_votes > 0 && contact.identity == identity;
  }
}

const Charter* Charters::find(const Charter& like) const {
  const auto found = std::ranges::find_if(all_, [&](const Charter& each) { return each.is(like); });
  return found == all_.end() ? nullptr : &*found;
}

const Charter* Charters::enacted() const {
  return !all_.empty() && all_.front().stage == Charter::Stage::enacted ? &all_.front() : nullptr;
}

const Charter* Charters::base() const {
  const auto found = std::ranges::find_if(all_, is_binding);
  return found == all_.end() ? nullptr : &*found;
}

const Charter* Charters::latest() const {
  const auto found = std::find_if(all_.rbegin(), all_.rend(), is_binding);
  return found == all_.rend() ? nullptr : &*found;
}

const Verdict* Charters::verdict() const {
  for (const auto& charter : std::views::reverse(all_)) {
    const auto& verdict = charter.verdict;
    if (is_binding(charter)) return verdict ? &*verdict : nullptr;
    if (verdict && verdict->kind == Verdict::Kind::succeeded) return &*verdict;
  }
  return nullptr;
}

}  // namespace ddp::membership
