#pragma once

// A collective that PyTorch or our library gave up. The rank that reports it is innocent, and the one that never came
// is still running. Pure.

#include "base/time.hpp"
#include "launcher/diagnosis/view.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

inline constexpr std::string_view kWatchdogTimeout = "Watchdog caught collective operation timeout";

struct CollectiveTimeout {
  std::string call;  ///< "ALLREDUCE #199", or "a collective" if the error does not say.
  Duration limit{};
  std::string group;            ///< A key of RankView::positions, or empty.
  std::optional<int> awaited;   ///< The rank that the error names.
  bool may_be_any_rank = true;  ///< If no member of the group is known to be missing.
  std::string_view how_to_wait_longer = "give init_process_group a longer timeout";
};

/// From the error of PyTorch's NCCL watchdog, of Gloo or of our library.
std::optional<CollectiveTimeout> parse_timeout(std::string_view error);

/// The ranks that never came to the call that `reporter` gave up.
Ranks find_latecomers(const JobView& job, int reporter, const CollectiveTimeout& timeout);

/// `job` is a view from before the other ranks were stopped. It has no nodes if there was no chance to take one.
protocol::Finding explain_timeout(const CollectiveTimeout& timeout, int rank, const JobView& job);

}  // namespace ddp::launcher
