#pragma once

// What one look at a rank's processes shows.

#include <cstdint>
#include <map>
#include <vector>

#include "base/call_page.hpp"
#include "base/time.hpp"
#include "launcher/diagnosis/frame.hpp"

namespace ddp::launcher {

struct TimedStack {
  std::vector<Frame> stack;  ///< Innermost first.
  double seconds = 0;
  bool waiting = false;  ///< For other ranks.
};

/// Of a main thread, during a look.
struct CpuUse {
  double running = 0;   ///< A share of the time.
  double queued = 0;    ///< Likewise: it was ready to run, and had no CPU.
  std::string allowed;  ///< "0-7".
};

struct PythonAnswer {
  std::vector<Frame> stack;  ///< The main thread's, innermost first.
  bool moving = false;
  bool raised = false;   ///< An exception was uncaught, and yet the process lives.
  bool exiting = false;  ///< The interpreter has shut down, and yet the process lives.
  bool in_group = false;
  std::string collectives;  ///< How many PyTorch has started.
  /// While it joins a process group: with which `hostname`, `port`, `world_size` and `rank`; and `start_daemon` if
  /// PyTorch has rank 0 host the store.
  std::map<std::string, std::string> joining;
  std::map<std::string, std::string> recorder;  ///< By process group, the call that it is in or after.
  /// By process group, how far it has come: 2n - 1 in its nth collective, and 2n after it.
  std::map<std::string, std::int64_t> positions;
  /// A call that it has started and that has not finished. On NCCL, the main thread has long returned from it.
  std::string unfinished;

  bool prompting = false;  ///< It is in input(), on a terminal.
  std::string lock_file;   ///< That it polls for.
  std::string handling;    ///< An exception that it has not got past.
  std::vector<Frame> handling_stack;
  std::vector<TimedStack> profile;
};

/// A descendant of the rank's main process.
struct ChildSample {
  std::string command;
  bool is_shell = false;
  std::vector<Frame> stack;  ///< Empty unless it is Python.
};

/// What a Python worker's step clock shows.
struct StepSample {
  struct Step {
    std::int64_t number = 0;
    TimePoint at;
    std::optional<Duration> waited;  ///< For other ranks, in this step.
    Duration loading{};              ///< In the DataLoader. It is known if `waited` is.
  };

  std::int64_t steps = 0;
  std::optional<TimePoint> first_step_at;
  std::optional<TimePoint> last_step_at;
  std::optional<TimePoint> waiting_since;  ///< It is in a call that may wait for other ranks.
  std::optional<TimePoint> last_wait_at;   ///< When it left one.
  std::vector<Step> latest;                ///< Some hundreds, in order.
};

/// Of the rank's main process, the one behind any wrappers that does the work, unless said otherwise.
struct RankSample {
  int pid = 0;  ///< 0 if the rank has no process left.
  std::string name;
  char state = '?';  ///< As /proc has it.
  std::string kernel_function;
  std::optional<PythonAnswer> python;
  std::optional<PostedCall> call;

  bool awaits_child = false;  ///< Its main thread waits for a process.
  bool reads_stdin = false;   ///< Its main thread is blocked there.
  bool stdin_is_terminal = false;
  std::string locked_file;  ///< Its main thread waits in the kernel for a lock on this.
  std::vector<ChildSample> children;
  std::optional<std::uint64_t> written;  ///< By its main thread so far, if the kernel counts that.

  std::vector<TimedStack> stacks;  ///< Only at Depth::profile.
  CpuUse cpu;                      ///< Likewise.

  std::string position;  ///< Differs from the last if its main thread is elsewhere. Empty if unknown.

  // Of all the rank's processes.
  bool moving = false;                       ///< A main thread was busy and moved during this very look.
  std::map<int, std::uint64_t> bytes_moved;  ///< By pid, what it has read and written so far.
  std::map<int, Duration> runnable;          ///< By thread, how long it has run or waited for a CPU.
  double cpu_percent = 0;
  std::uint64_t memory = 0;
  std::vector<std::string> store_sockets;  ///< The "host:port" of this end of each connection to the store.
};

}  // namespace ddp::launcher
