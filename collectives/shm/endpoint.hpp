#pragma once

#include <algorithm>

#include "collectives/shm/segment.hpp"

namespace ddp::detail::shm {

/// Consecutive ranks of a group that share a segment. The first is their leader.
struct Block {
  int first = 0;
  int size = 1;

  int end() const { return first + size; }
  bool holds(int rank) const { return rank >= first && rank < end(); }
};

/// One rank's view of the segment, and its way to wait for the others. Unsigned ranks count within the block.
struct Endpoint {
  GroupContext& context;
  Segment& segment;
  Block block;
  std::size_t rank = in_block(context.rank_table.rank);
  std::size_t ranks = static_cast<std::size_t>(block.size);
  std::size_t cores = static_cast<std::size_t>(::sysconf(_SC_NPROCESSORS_ONLN));

  std::size_t in_block(int group_rank) const { return static_cast<std::size_t>(group_rank - block.first); }
  int in_group(std::size_t block_rank) const { return block.first + static_cast<int>(block_rank); }

  /// Waits on `event` until ready(). awaited() lists the ranks that hold the operation up at the moment.
  void wait(const Request& request, FutexEvent& event, const auto& ready, const auto& awaited) const {
    // With this many ranks on a core, a yield mostly goes to another one that waits.
    if (ranks >= 8 * cores || !spin_until(ready)) sleep(request, event, ready, awaited);
  }

  /// The same without spinning first.
  void sleep(const Request& request, FutexEvent& event, const auto& ready, const auto& awaited) const {
    if (ready()) return;
    const WaitDeadline wait_deadline(context, request);
    for (auto next_look = kTick; !event.sleep(ready);) {
      if (wait_deadline.waited() < next_look) continue;  // The ring was for somebody else.
      next_look = wait_deadline.waited() + kTick / 2;
      look_for_trouble(wait_deadline, awaited);
    }
  }

 private:
  void look_for_trouble(const WaitDeadline& wait_deadline, const auto& awaited) const {
    auto gone = awaited();
    std::erase_if(gone, [&](int peer) { return !segment.is_gone(in_block(peer)); });
    // Asked again, because a peer may have done its part, or published its reason, just before it went.
    const std::vector<int> late = awaited();
    if (late.empty()) return;
    segment.throw_if_failed();
    if (const auto lost = std::find_first_of(late.begin(), late.end(), gone.begin(), gone.end()); lost != late.end()) {
      const bool left = segment.area(in_block(*lost)).presence == Presence::left;
      throw Failure::lost(context.rank_table, *lost, left ? "it exited or dropped the group" : "its process has ended");
    }
    try {
      // The ranks of other blocks cannot write to the segment.
      if (block.size < context.rank_table.size()) return wait_deadline.check_with_peers(late);
      wait_deadline.check(late);
    } catch (Failure& failure) {
      for (const int peer : late) {
        if (failure.type != Failure::Type::timeout || !segment.is_stopped(in_block(peer))) continue;
        failure.cause += ". " + context.rank_table.short_name(peer) + " is stopped by a signal or a debugger";
      }
      throw;
    }
  }
};

}  // namespace ddp::detail::shm
