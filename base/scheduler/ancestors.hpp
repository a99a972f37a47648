#pragma once

// Variables are inherited, also from one job to the next. The processes above this one show which are its own.

#include "base/environment.hpp"

namespace ddp {

/// The process that SLURM started, which is this one or one of its ancestors.
struct SlurmTask {
  bool is_this_process = false;
  bool is_batch_script = false;
  /// It has the streams that `srun --pty` gives: a terminal for the first task, and /dev/null for the others.
  bool has_pty_streams = false;
  Environment environment;  ///< At its start.
};

/// Reads /proc. If the task is hidden, as from a container, this process's own streams stand for the task's.
SlurmTask read_slurm_task(const Environment& environment);

/// The address of the mpiexec of MPICH above this process, which is all that its tasks have in common. May be empty.
std::string read_hydra_address();

}  // namespace ddp
