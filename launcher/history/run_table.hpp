#pragma once

// Many runs, with a row for each. Pure.

#include "launcher/history/run.hpp"

namespace ddp::launcher {

/// Drops what no row needs, so that thousands of runs fit in memory.
PastRun outline_of(PastRun run);

/// Every node of a job has a folder. This drops those whose node rank 0 is among the runs too.
void drop_other_nodes(std::vector<PastRun>& runs);

/// In lines of at most `width` columns. Where that leaves the last column little room, it goes under its row.
std::string run_table(const std::vector<PastRun>& runs, std::size_t width);

}  // namespace ddp::launcher
