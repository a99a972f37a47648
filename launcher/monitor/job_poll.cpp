#include "launcher/monitor/job_poll.hpp"

namespace ddp::launcher {

// This and kLongest are beyond what a NodeSampler may take.
constexpr Duration kTimeout = 8s;

void JobPoll::take(Depth depth, const Done& done) {
  const int number = next_number_++;
  Open& open = open_.try_emplace(number, loop_, outline_(), done).first->second;
  open.deadline.after(depth == Depth::full ? kLongest : kTimeout, [this, number] { finish(number); });
  peers_.send(PeerChannel::To::all, PollRequest{number, depth});
}

void JobPoll::receive(PollReply answer) {
  const auto open = open_.find(answer.number);
  if (open == open_.end()) return;
  JobView& job = open->second.job;
  job.nodes.push_back(std::move(answer.node));
  if (std::ssize(job.nodes) >= job.node_count) finish(answer.number);
}

void JobPoll::cut_short() {
  while (!open_.empty()) finish(open_.begin()->first);
}

void JobPoll::finish(int number) {
  const auto entry = open_.extract(number);
  cross_reference(entry.mapped().job);
  entry.mapped().done(std::move(entry.mapped().job));
}

}  // namespace ddp::launcher
