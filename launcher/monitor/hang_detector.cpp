#include "launcher/monitor/hang_detector.hpp"

#include <algorithm>

namespace ddp::launcher {

HangDetector::HangDetector(const Context& context, const protocol::Assignment& assignment, NodeSampler& sampler,
                           JobPoll& job_poll, Handlers handlers)
    : sampler_(sampler),
      job_poll_(job_poll),
      handlers_(std::move(handlers)),
      world_size_(assignment.world_size),
      policy_(context.spec.hang, assignment.node_count, Clock::now()),
      timer_(context.loop) {
  timer_.at(policy_.next_check(), [this] { check(); });
}

void HangDetector::check() {
  HangPolicy::Signs signs{.last_progress = sampler_.progressed_at()};
  if (const auto store = sampler_.store()) {
    if (std::cmp_less(store->clients, world_size_) && store->first_client_at)
      signs.awaited_since.push_back(*store->first_client_at);
    for (const auto& wait : store->waits) signs.awaited_since.push_back(wait.since);
  }
  if (policy_.check(signs, Clock::now()) && !looking_) look(Depth::pulse);
  if (policy_.take_recovery()) handlers_.on_recovery();
  timer_.at(policy_.next_check(), [this] { check(); });
}

void HangDetector::look(Depth depth) {
  looking_ = true;
  job_poll_.take(depth, [this, depth, alive = std::weak_ptr(alive_)](const JobView& job) {
    if (!alive.expired()) judge(job, depth);
  });
}

/// A concern must hold in a second, deeper look before anything is said.
void HangDetector::judge(const JobView& job, Depth depth) {
  looking_ = false;
  const auto concern = policy_.judge(job, Clock::now());
  if (!concern) return;
  if (depth != Depth::full) return look(Depth::full);
  policy_.reported(*concern, job, Clock::now());
  if (concern->fatal) timer_.cancel();
  handlers_.on_hang(explain_hang(job, *concern), job);
}

}  // namespace ddp::launcher
