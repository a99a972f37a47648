#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace ddp::launcher {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t proc_id = 0;  ///< Its name in /proc, which may belong to an outer PID namespace.
  pid_t parent = 0;
  pid_t session = 0;
  char state = '?';
  std::string name;
  bool is_shell = false;
  std::uint64_t caught_signals = 0;
  std::uint64_t ignored_signals = 0;
  std::uint64_t memory = 0;  ///< Resident bytes.
  std::uint64_t sleeps = 0;  ///< How often its thread has given up the CPU.

  bool catches(int signal) const { return (caught_signals >> (signal - 1) & 1) != 0; }
  bool ignores(int signal) const { return (ignored_signals >> (signal - 1) & 1) != 0; }
};

/// A snapshot of one process's descendants.
class ProcessTree {
 public:
  /// Reads /proc. Ids are those of the caller's PID namespace, even if /proc belongs to an outer one.
  /// `root` is the caller or one of its descendants.
  static ProcessTree below(pid_t root);
  explicit ProcessTree(std::vector<ProcessInfo> processes) : processes_(std::move(processes)) {}

  /// Parents come before their children.
  const std::vector<ProcessInfo>& processes() const { return processes_; }

  /// A process and its descendants, parents first.
  std::vector<ProcessInfo> family_of(pid_t pid) const;

  /// All but that family.
  ProcessTree without(pid_t pid) const;

  /// Who should get a signal that is meant to stop `rank`. That is the rank alone, so that its helpers
  /// live while it saves. A shell is only a wrapper, though: the signal also goes to its foreground
  /// commands and, unless it has a trap to pass it on, to its background ones. So is a process that ignores
  /// the signal, as `time` does SIGINT. If a command there handles it, others such as a `tee` are spared.
  std::vector<pid_t> stop_targets(pid_t rank, int signal) const;

  /// Who should get a signal after which `rank` is to go on. Behind a shell, those who handle it.
  std::vector<pid_t> notice_targets(pid_t rank, int signal) const;

  /// "python3 (pid 4411, in uninterruptible sleep), ...", abridged.
  std::string describe() const;

  /// The command lines of those whose work a SIGTERM would cut short, outside these sessions. Reads /proc.
  std::string describe_leftovers(const std::set<pid_t>& but_sessions) const;

 private:
  std::vector<const ProcessInfo*> through_wrappers(pid_t rank, int signal) const;

  std::vector<ProcessInfo> processes_;
};

/// With spaces between the words, and cut to that many bytes. Empty if the process has gone.
std::string command_line(pid_t proc_id, std::size_t longest);

/// "`python run.py` (pid 4411), outside the job", of a process that has signalled the caller.
std::string describe_sender(pid_t pid, uid_t user);

/// Each with its thread id as `pid`.
std::vector<ProcessInfo> threads_of(const ProcessInfo& process);

/// The same process or thread as it is now, unless it has gone.
std::optional<ProcessInfo> reread(const ProcessInfo& process);

/// Whether a child of the caller may be a wrapper for this signal. Far cheaper than a ProcessTree.
bool may_be_wrapper(pid_t child, int signal);

/// Kills and reaps the caller's descendants outside its own session, again and again until none is left.
/// The caller must be a subreaper with SIGCHLD blocked. No other thread may reap meanwhile, since a process that
/// vanishes during a scan hides its children. Returns those still there at the deadline.
ProcessTree kill_descendants(TimePoint deadline);

}  // namespace ddp::launcher
