#include "launcher/monitor/hang_detector.hpp"

#include <algorithm>

namespace ddp::launcher {

Lookout::Lookout(const Context& context, const membership::Assignment& assignment, Observer& observer, Census& census,
                 Handlers handlers)
    : observer_(observer),
      census_(census),
      handlers_(std::move(handlers)),
      world_size_(assignment.world_size),
      policy_(context.spec.hang, assignment.node_count, Clock::now()),
      timer_(context.loop) {
  timer_.at(policy_.next_check(), [this] { check(); });
}

void Lookout::check() {
  HangPolicy::Signs signs{.last_progress = observer_.progressed_at()};
  if (const auto store = observer_.store()) {
    if (std::cmp_less(store->clients, world_size_) && store->first_client_at)
      signs.awaited_since.push_back(*store->first_client_at);
    for (const auto& wait : store->waits) signs.awaited_since.push_back(wait.since);
  }
  if (policy_.check(signs, Clock::now()) && !looking_) look(Depth::pulse);
  if (policy_.take_recovery()) handlers_.on_recovery();
  timer_.at(policy_.next_check(), [this] { check(); });
}

void Lookout::look(Depth depth) {
  looking_ = true;
  census_.take(depth, [this, depth, alive = std::weak_ptr(alive_)](const JobView& job) {
    if (!alive.expired()) judge(job, depth);
  });
}

/// A concern must hold in a second, deeper look before anything is said.
void Lookout::judge(const JobView& job, Depth depth) {
  looking_ = false;
  const auto concern = policy_.judge(job, Clock::now());
  if (!concern) return;
  if (depth != Depth::full) return look(Depth::full);
  policy_.reported(*concern, job, Clock::now());
  if (concern->fatal) timer_.cancel();
  handlers_.on_hang(explain_hang(job, *concern), job);
}

}  // namespace ddp::launcher
