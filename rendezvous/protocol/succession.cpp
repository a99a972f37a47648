#include "rendezvous/protocol/succession.hpp"

namespace ddp::protocol {

void Succession::note(const Join& join) {
  replaced_.insert(join.ended_terms.begin(), join.ended_terms.end());
  if (join.last && !join.resumes) broken_attempt_ = std::max(broken_attempt_, join.last->attempt);
  if (join.done) note(*join.done);
}

void Succession::note(const Done& done) {
  int& attempt = done.outcome.success() ? finished_attempt_ : broken_attempt_;
  attempt = std::max(attempt, done.attempt);
}

bool Succession::defers(const ConfigurationLog& configurations) const {
  const auto* latest = configurations.latest();
  if (latest == nullptr || !latest->elective || latest->verdict) return false;
  return latest->author != identity_ && !replaced_.contains(latest->author);
}

bool Succession::may_have_finished(const ConfigurationLog& configurations) const {
  return finished_attempt_ + 1 == configurations.latest()->next_attempt && broken_attempt_ < finished_attempt_;
}

}  // namespace ddp::protocol
