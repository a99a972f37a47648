#pragma once

// Asking a Python process where it is, through the hook in python/.
//
// Every signal goes to the hook's own thread, so no system call of the program is ever interrupted. That thread
// answers under the GIL. Only if native code keeps the GIL does faulthandler read the stacks without it, which is
// safe just then, because no frame can change.

#include "launcher/monitor/probe.hpp"
#include "launcher/process/process_table.hpp"
#include "launcher/scratch/scratch_folder.hpp"

namespace ddp::launcher {

/// Has the folder hold the hook from its next make() on.
void keep_python_hook(ScratchFolder& folder);
/// Only then may the folder go on PYTHONPATH.
bool has_python_hook(const ScratchFolder& folder, const ScratchFolder::Result& made);

PythonAnswer parse_python_answer(std::string_view text);

class PythonProbe {
 public:
  /// Whether a descriptor of that process with this link is its hook's.
  static bool is_hook_file(const ProcessInfo& process, std::string_view link);

  /// Puts the question. `hook_file` is that descriptor's path in /proc.
  PythonProbe(ProcessInfo process, std::string hook_file, Depth depth);

  bool is_hook_thread(pid_t proc_id) const { return thread_ && thread_->proc_id == proc_id; }

  /// Blocks until the answer, for a few seconds from the question at most.
  std::optional<PythonAnswer> await();

 private:
  bool signal_hook(int signal) const;
  std::string dump_without_gil() const;

  ProcessInfo process_;
  std::string hook_file_;
  std::optional<ProcessInfo> thread_;
  std::string late_answer_;
  TimePoint asked_at_ = Clock::now();
};

}  // namespace ddp::launcher
