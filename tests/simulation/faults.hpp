#pragma once

// Faults that end no process, and the shapes of job that meet them.

#include "tests/simulation/simulated_job.hpp"

namespace ddp::test {

enum class Form { elective, served, fixed_ranks, srun_step };

Form form_of(std::uint64_t seed);
/// Of two to six nodes.
protocol::JobRules rules_of(std::uint64_t seed);

/// The launchers that have not ended.
std::vector<SimulatedJob::Node*> living(SimulatedJob& job);

/// Cuts some machines off from all or some others, in one direction or both.
void partition(SimulatedJob& job, const Machine& victim, Duration length, bool rejects = false);
/// Cuts every machine off from every other.
void stall_network(SimulatedJob& job, Duration length);
void freeze(SimulatedJob& job, SimulatedJob::Program& victim, Duration length);
/// As a scheduler does, with a little spread among the nodes.
void suspend_all(SimulatedJob& job, Duration length);
void reset_links(SimulatedJob& job, SimulatedJob::Program& victim);

/// Half the time, until just when a decision is under way, since that is when a fault can do most harm.
void wait_for_next_fault(SimulatedJob& job);

}  // namespace ddp::test
