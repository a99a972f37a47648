#pragma once

#include <algorithm>

#include "collectives/shm/segment.hpp"

namespace ddp::detail::shm {

/// One rank's view of the segment, and its way to wait for the others.
struct Endpoint {
  GroupContext& context;
  Segment& segment;
  std::size_t rank = static_cast<std::size_t>(context.rank_table.rank);
  std::size_t ranks = context.rank_table.members.size();
  /// With this many ranks on a core, a yield mostly goes to another one that waits.
  bool is_crowded = ranks >= 8 * static_cast<std::size_t>(::sysconf(_SC_NPROCESSORS_ONLN));

  /// Waits on `event` until ready(). awaited() lists the ranks that hold the operation up at the moment.
  void wait(const Request& request, FutexEvent& event, const auto& ready, const auto& awaited) const {
    if (is_crowded ? ready() : spin_until(ready)) return;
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
    std::erase_if(gone, [&](int peer) { return !segment.is_gone(static_cast<std::size_t>(peer)); });
    // Asked again, because a peer may have done its part, or published its reason, just before it went.
    const std::vector<int> late = awaited();
    if (late.empty()) return;
    segment.throw_if_failed();
    if (const auto lost = std::find_first_of(late.begin(), late.end(), gone.begin(), gone.end()); lost != late.end()) {
      const bool left = segment.area(static_cast<std::size_t>(*lost)).presence == Presence::left;
      throw Failure::lost(context.rank_table, *lost, left ? "it exited or dropped the group" : "its process has ended");
    }
    try {
      wait_deadline.check(late);
    } catch (Failure& failure) {
      for (const int peer : late) {
        if (failure.type != Failure::Type::timeout || !segment.is_stopped(static_cast<std::size_t>(peer))) continue;
        failure.cause += ". " + context.rank_table.short_name(peer) + " is stopped by a signal or a debugger";
      }
      throw;
    }
  }
};

}  // namespace ddp::detail::shm
