#include "launcher/monitor/job_poll.hpp"

namespace ddp::launcher {
namespace {

// Beyond what an Observer may take.
constexpr Duration kPatience = std::chrono::seconds(8);
constexpr Duration kFullPatience = std::chrono::seconds(15);

}  // namespace

void Census::take(Depth depth, const Done& done) {
  const int number = next_number_++;
  Open& open = open_.try_emplace(number, loop_, outline_(), done).first->second;
  open.deadline.after(depth == Depth::full ? kFullPatience : kPatience, [this, number] { finish(number); });
  mailbox_.send(Mailbox::To::all, Question{number, depth});
}

void Census::receive(Answer answer) {
  const auto open = open_.find(answer.number);
  if (open == open_.end()) return;
  JobView& job = open->second.job;
  job.nodes.push_back(std::move(answer.node));
  if (std::ssize(job.nodes) >= job.node_count) finish(answer.number);
}

void Census::cut_short() {
  while (!open_.empty()) finish(open_.begin()->first);
}

void Census::finish(int number) {
  const auto entry = open_.extract(number);
  cross_reference(entry.mapped().job);
  entry.mapped().done(std::move(entry.mapped().job));
}

}  // namespace ddp::launcher
