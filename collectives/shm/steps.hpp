#pragma once

// The steps in which a block's ranks hand each other data. In a step each rank fills its own slot, and posts the step's
// number and its call's signature. Steps alternate between two slots, which makes one wait per step enough: a rank
// refills a slot only after all have posted the step in between, and each did that after it had finished reading.

#include "collectives/shm/endpoint.hpp"

namespace ddp::detail::shm {

class Steps {
 public:
  explicit Steps(const Endpoint& endpoint) : self_(endpoint) {}

  /// Begins a step whose payloads have at most this size, which must be the same on all ranks. Returns this rank's.
  std::byte* begin(std::size_t payload_bytes);
  /// A rank must not read its own once it has posted the step.
  std::byte* payload(std::size_t rank) const;
  /// This rank's slot in the next step, which is free once all have posted this one. For more than two ranks.
  std::byte* next_slot() const { return self_.segment.slot(self_.rank, (step_ + 1) % 2); }

  /// Posts the step and waits for all the others. As all see all signatures, everyone catches a mismatch.
  void meet(const Request& request);

  // In the other kind of step, the leader reads the others' payloads before it fills its own, and they read only that.
  // So each of them waits once.
  void report_to_leader(const Request& request);
  void await_reports(const Request& request);
  void answer_reports(const Request& request);

 private:
  void publish(const Request& request);
  /// Waits for the posts of the ranks from `first` up to `end`, and compares their calls with this rank's.
  void await(const Request& request, FutexEvent& event, std::size_t first, std::size_t end, bool may_spin);
  void compare_call(const Request& request, std::size_t rank) const;
  /// Wakes those who sleep on `event` if all ranks from `first` on have posted.
  void ring_if_complete(FutexEvent& event, std::size_t first) const;
  bool has_posted(std::size_t rank) const { return post(rank).step.load() == step_; }
  Post& post(std::size_t rank) const { return self_.segment.area(rank).posts[step_ % 2]; }

  const Endpoint& self_;
  std::uint64_t step_ = 0;
  bool small_step_ = false;
};

}  // namespace ddp::detail::shm
