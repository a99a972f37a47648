#pragma once

#include "base/scheduler/ancestors.hpp"
#include "base/scheduler/step.hpp"

namespace ddp {

/// The step of a program that numbers its tasks but does not name their hosts: the mpirun of Open MPI, MPICH or Intel
/// MPI, PALS's mpiexec, jsrun or `flux run`. Variables that the SLURM task already had are another job's, and do not
/// count. Throws StepError if the variables are damaged.
std::optional<Step> detect_mpi_step(const Environment& environment, const SlurmTask& slurm_task);

}  // namespace ddp
