#include "rendezvous/protocol/past_coordinators.hpp"

namespace ddp::protocol {

void PastCoordinators::note_crash(const std::string& term) {
  crashed_ = term;
  ended_.insert(term);
}

void PastCoordinators::forget_terms() {
  crashed_.clear();
  ended_.clear();
}

Duration PastCoordinators::leases_left(const ConfigurationLog& configurations, TimePoint now) const {
  const auto* latest = configurations.latest();
  if (latest == nullptr || latest->elective) return std::max(leases_end_, now) - now;
  // Without elections, whoever had the endpoint may have granted one.
  return std::max((vacancy_.lasts(now) ? vacancy_.since : now) + latest->rules.longest_lease(), now) - now;
}

void PastCoordinators::note_vacancy(bool has_lease, TimePoint now) {
  if (crashed_.empty()) return;
  if (!vacancy_.lasts(now)) vacancy_ = {.since = now, .began_with_lease = has_lease};
  vacancy_.last_seen = now;
}

}  // namespace ddp::protocol
