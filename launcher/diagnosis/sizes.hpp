#pragma once

// Ranks that give one collective tensors of different sizes. NCCL then hangs, and Gloo aborts. Pure.

#include "launcher/diagnosis/view.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

/// Whether this is Gloo's error in a rank that was sent more than it expected.
bool got_too_much(std::string_view error);

/// For a hang: a finding if the flight recorders show one unfinished call with different sizes.
std::optional<protocol::Finding> find_different_sizes(const JobView& job);

/// After `rank` has died of that error. `job` is a view from before the others were stopped, and may have no nodes.
protocol::Finding explain_different_sizes(int rank, const JobView& job);

}  // namespace ddp::launcher
