#include "launcher/monitor/timeout_poll.hpp"

namespace ddp::launcher {

void TimeoutPoll::explain(const CollectiveTimeout& timeout, int rank, io::Callback done) {
  if (phase_ == Phase::over) return done();
  waiting_.push_back(std::move(done));
  if (phase_ == Phase::polling) return;
  phase_ = Phase::polling;
  attempt_.peers.send(PeerChannel::To::all, TimeoutPollBegun{});
  attempt_.job_poll.take(Depth::full, [this, timeout, rank](const JobView& job) {
    const TimeoutExplained explained{explain_timeout(timeout, rank, job)};
    attempt_.peers.send(PeerChannel::To::all, explained);
    receive(explained);
  });
}

void TimeoutPoll::receive(TimeoutPollBegun) {
  if (phase_ != Phase::idle) return;
  phase_ = Phase::polling;
  deadline_.after(JobPoll::kLongest + 1s, [this] { finish(); });
}

void TimeoutPoll::receive(TimeoutExplained explained) {
  if (!finding_) finding_ = std::move(explained.finding);
  finish();
}

void TimeoutPoll::finish() {
  phase_ = Phase::over;
  const auto waiting = std::exchange(waiting_, {});
  for (const auto& done : waiting) done();
}

}  // namespace ddp::launcher
