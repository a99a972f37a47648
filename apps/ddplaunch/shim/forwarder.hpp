#pragma once

// Passing signals on to a child that shares our process group. Ctrl-C, `kill -PGID` and SLURM reach such a child by
// themselves, and it must not get them twice, since a second SIGINT means "kill". So the parent leaves the passing on
// to another child, the forwarder: if that one has the signal too, so has the target.

#include <sys/types.h>

#include <set>

namespace ddp::cli {

/// Those that people and schedulers send to a job.
std::set<int> forwarded_signals();

/// Makes this process the forwarder. Each byte from `pipe` is the number of a signal that the parent got. Returns when
/// the pipe closes, which means that the parent has died, since otherwise it kills the forwarder.
void forward_signals(int pipe, pid_t target);

}  // namespace ddp::cli
