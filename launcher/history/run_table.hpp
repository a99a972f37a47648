#pragma once

// Many runs, with a row for each. Pure.

#include "launcher/history/run.hpp"

namespace ddp::launcher {

/// Drops what no row needs, so that thousands of runs fit in memory.
PastRun outline_of(PastRun run);

/// Whether the run's launcher was node rank 0 at some time.
bool ever_led(const PastRun& run);
/// Whether the two are nodes of one job.
bool ran_together(const PastRun& left, const PastRun& right);

/// Every node of a job has a folder. This drops those whose node rank 0 is among the runs too.
void drop_other_nodes(std::vector<PastRun>& runs);

/// In lines of at most `width` columns. Where that leaves the last column little room, it goes under its row.
std::string run_table(const std::vector<PastRun>& runs, std::size_t width);

}  // namespace ddp::launcher
