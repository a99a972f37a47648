#include "collectives/shm/steps.hpp"

namespace ddp::detail::shm {

std::byte* Steps::begin(std::size_t payload_bytes) {
  ++step_;
  small_step_ = payload_bytes <= sizeof(Post::small_payload);
  return payload(self_.rank);
}

std::byte* Steps::payload(std::size_t rank) const {
  if (small_step_) return post(rank).small_payload.data();
  // Of two ranks, each writes where it has just read. Those lines are in its cache already, which halves the time.
  return self_.ranks == 2 ? self_.segment.slot((rank + step_) % 2, 0) : self_.segment.slot(rank, step_ % 2);
}

void Steps::meet(const Request& request) {
  publish(request);
  ring_if_complete(self_.segment.all_posted(), 0);
  await(request, self_.segment.all_posted(), 0, self_.ranks, true);
}

void Steps::report_to_leader(const Request& request) {
  publish(request);
  ring_if_complete(self_.segment.area(0).traffic, 1);
  // For as long as the leader's network traffic moves, the deadline starts anew.
  const auto& progress = self_.segment.area(0).progress;
  const auto leader = [&] { return has_posted(0) ? std::vector<int>() : std::vector{self_.block.first}; };
  // The leader and the kernel's network code need the cores more than a rank that spins.
  if (self_.ranks < self_.cores) spin_until([&] { return has_posted(0); });
  while (!has_posted(0)) {
    const auto has_news = [&, seen = progress.load()] { return has_posted(0) || progress.load() != seen; };
    self_.sleep(request, self_.segment.all_posted(), has_news, leader);
  }
  compare_call(request, 0);
}

void Steps::await_reports(const Request& request) {
  await(request, self_.segment.area(0).traffic, 1, self_.ranks, self_.ranks <= self_.cores);
}

void Steps::answer_reports(const Request& request) {
  publish(request);
  self_.segment.all_posted().ring();
}

void Steps::publish(const Request& request) {
  Post& own = post(self_.rank);
  own.call = CallRecord(request);
  own.signature = request.signature;
  own.step.store(step_);
}

void Steps::ring_if_complete(FutexEvent& event, std::size_t first) const {
  if (!event.has_sleepers()) return;
  for (std::size_t rank = first; rank < self_.ranks; ++rank) {
    if (!has_posted(rank)) return;
  }
  event.ring();
}

void Steps::await(const Request& request, FutexEvent& event, std::size_t first, std::size_t end, bool may_spin) {
  const auto late_ranks = [&] {
    std::vector<int> late;
    for (std::size_t rank = first; rank < end; ++rank) {
      if (!has_posted(rank)) late.push_back(self_.in_group(rank));
    }
    return late;
  };
  for (std::size_t rank = first; rank < end; ++rank) {
    if (rank == self_.rank) continue;
    const auto ready = [&] { return has_posted(rank); };
    if (may_spin) {
      self_.wait(request, event, ready, late_ranks);
    } else {
      self_.sleep(request, event, ready, late_ranks);
    }
    compare_call(request, rank);
  }
}

void Steps::compare_call(const Request& request, std::size_t rank) const {
  if (post(rank).signature == request.signature) return;
  const auto& rank_table = self_.context.rank_table;
  throw Failure::mismatch(rank_table, rank_table.rank, CallRecord(request), self_.in_group(rank), post(rank).call);
}

}  // namespace ddp::detail::shm
