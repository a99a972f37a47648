#include "collectives/shm/steps.hpp"

namespace ddp::detail::shm {

std::byte* Steps::begin(std::size_t payload_bytes) {
  ++step_;
  small_step_ = payload_bytes <= sizeof(Post::small_payload);
  return payload(self_.rank);
}

std::byte* Steps::payload(std::size_t rank) const {
  return small_step_ ? post(rank).small_payload.data() : self_.segment.slot(rank, step_ % 2);
}

void Steps::meet(const Request& request) {
  publish(request);
  ring_if_complete(self_.segment.all_posted(), 0);
  await(request, self_.segment.all_posted(), 0, self_.ranks);
}

void Steps::report_to_leader(const Request& request) {
  publish(request);
  ring_if_complete(self_.segment.area(0).traffic, 1);
  await(request, self_.segment.all_posted(), 0, 1);
}

void Steps::await_reports(const Request& request) { await(request, self_.segment.area(0).traffic, 1, self_.ranks); }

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

void Steps::await(const Request& request, FutexEvent& event, std::size_t first, std::size_t end) {
  const auto late_ranks = [&] {
    std::vector<int> late;
    for (std::size_t rank = first; rank < end; ++rank) {
      if (!has_posted(rank)) late.push_back(self_.in_group(rank));
    }
    return late;
  };
  for (std::size_t rank = first; rank < end; ++rank) {
    if (rank == self_.rank) continue;
    self_.wait(request, event, [&] { return has_posted(rank); }, late_ranks);
    if (post(rank).signature != request.signature) {
      const auto& rank_table = self_.context.rank_table;
      throw Failure::mismatch(rank_table, rank_table.rank, CallRecord(request), self_.in_group(rank), post(rank).call);
    }
  }
}

}  // namespace ddp::detail::shm
