#pragma once

// What a scheduler says about the processes that it has started. Those are launchers, or workers that have none.

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "base/environment.hpp"

namespace ddp {

inline constexpr int kMaxTasks = 100'000;

/// A scheduler's variables are damaged. The message has no full stop, so that the caller can add its own remedy.
class StepError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Where this task stands when a scheduler runs several on one machine.
struct TaskPlacement {
  int node_index = 0;
  int node_count = 1;
  int task_on_node = 0;
  int tasks_on_node = 1;
};

struct SchedulerSpec {
  std::optional<TaskPlacement> placement;
  std::optional<int> gpus_on_node;
  bool binds_gpus_per_task = false;
  bool may_bind_cpus = false;  ///< By default, as Open MPI does.
  bool is_extra_task = false;  ///< Another launcher stands for this node, so this one has nothing to do.
  /// What shows this launcher to the step's other tasks for as long as it runs.
  std::vector<std::shared_ptr<const void>> presence;
};

/// The processes that one call of srun, mpirun, pbsdsh, blaunch or `flux run` has started. Each is a *task*.
struct Step {
  std::string starter;             ///< That program, for messages.
  std::string name;                ///< The same for all of its tasks, and different between steps.
  std::vector<std::string> nodes;  ///< Empty if the variables do not name them.
  int task_count = 1;
  int task = 0;
  TaskPlacement placement;  ///< Without `nodes`, it assumes that the tasks fill equal nodes in order.
  SchedulerSpec scheduler;
  /// The variables do not tell how many tasks each node has, so one stands for the node and any others must exit.
  bool one_task_per_node = false;

  bool is_slurm() const { return starter == "srun"; }
  bool is_first_on_first_node() const { return placement.node_index == 0 && placement.task_on_node == 0; }

  /// The same on every node, different between steps, and below Linux's ephemeral range.
  std::vector<std::uint16_t> ports() const;

  /// Sets `nodes` and `placement` from the host of every task.
  void place(const std::vector<std::string>& host_of_task);

  /// A variable's value, which must be from 0 to `limit` - 1. Throws StepError.
  int index_below(const Environment& environment, std::string_view variable, int limit) const;
  [[noreturn]] void reject(const Environment& environment, std::string_view variable) const;
};

/// In the order of their first appearance.
std::vector<std::string> distinct(const std::vector<std::string>& hosts);

}  // namespace ddp
