#include "launcher/monitor/failure_poll.hpp"

#include "launcher/diagnosis/collective_timeout.hpp"
#include "launcher/diagnosis/sizes.hpp"

namespace ddp::launcher {
namespace {

FailureExplained explain_from(const JobView& job, const std::optional<CollectiveTimeout>& timeout, int rank) {
  if (!timeout) return {explain_different_sizes(rank, job)};
  const auto late = find_latecomers(job, rank, *timeout);
  const bool is_certain = late.size() == 1 && job.missing_nodes().empty();
  return {explain_timeout(*timeout, rank, job), is_certain ? std::optional(*late.front()) : std::nullopt};
}

}  // namespace

void FailurePoll::explain(const std::string& error, int rank, io::Callback done) {
  const auto timeout = parse_timeout(error);
  if (phase_ == Phase::over || (!timeout && !got_too_much(error))) return done();
  waiting_.push_back(std::move(done));
  if (phase_ == Phase::polling) return;
  phase_ = Phase::polling;
  attempt_.peers.send(PeerChannel::To::all, FailurePollBegun{});
  attempt_.job_poll.take(Depth::full, [this, timeout, rank](const JobView& job) {
    const auto explained = explain_from(job, timeout, rank);
    attempt_.peers.send(PeerChannel::To::all, explained);
    receive(explained);
  });
}

void FailurePoll::receive(FailurePollBegun) {
  if (phase_ != Phase::idle) return;
  phase_ = Phase::polling;
  deadline_.after(JobPoll::kLongest + 1s, [this] { finish(); });
}

void FailurePoll::receive(FailureExplained explained) {
  if (!result_) result_ = std::move(explained);
  finish();
}

void FailurePoll::finish() {
  phase_ = Phase::over;
  const auto waiting = std::exchange(waiting_, {});
  for (const auto& done : waiting) done();
}

}  // namespace ddp::launcher
