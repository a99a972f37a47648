#pragma once

#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// The srun step that this launcher is a task of.
struct SlurmStep {
  std::string name;  ///< "<job>.<step>".
  std::vector<std::string> nodes;
  std::vector<int> tasks_per_node;
  int task_count = 1;
  int task = 0;
  TaskPlacement placement;
  SchedulerSpec scheduler;

  bool is_first_on_first_node() const { return placement.node_index == 0 && placement.task_on_node == 0; }

  /// The same on every node, different between steps, and below Linux's ephemeral range.
  std::vector<std::uint16_t> ports() const;
};

/// Nothing outside srun, or in an interactive step. Throws LaunchError if the variables are damaged.
std::optional<SlurmStep> detect_slurm_step(const Environment& environment);

/// A warning if this runs outside srun in an allocation of several nodes.
std::optional<std::string> forgotten_srun_warning(const Environment& environment);

/// Runs `scontrol requeue`, blocking for half a minute at most, and returns what to tell the user.
Notice requeue_slurm_job(const std::string& job_id, const Environment& environment);

/// On the other nodes: waits a little for the SIGTERM that the requeue brings, since with kill-on-bad-exit
/// an earlier exit would end the step before scontrol has run.
void await_requeue(const Environment& environment);

}  // namespace ddp::launcher
