#pragma once

// What one look at a rank's processes shows.

#include <cstdint>
#include <map>
#include <vector>

#include "base/call_page.hpp"
#include "base/time.hpp"

namespace ddp::launcher {

struct Frame {
  std::string file;
  int line = 0;
  std::string function;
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
};

/// Of the rank's main process, the one behind any wrappers that does the work, unless said otherwise.
struct RankSample {
  int pid = 0;  ///< 0 if the rank has no process left.
  std::string name;
  char state = '?';  ///< As /proc has it.
  std::string kernel_function;
  std::optional<PythonAnswer> python;
  std::optional<PostedCall> call;

  std::string position;  ///< Differs from the last if its main thread is elsewhere. Empty if unknown.

  // Of all the rank's processes.
  bool moving = false;                       ///< A main thread was busy and moved during this very look.
  std::map<int, std::uint64_t> bytes_moved;  ///< By pid, what its main thread has read and written so far.
  double cpu_percent = 0;
  std::uint64_t memory = 0;
  std::vector<std::string> store_sockets;  ///< The "host:port" of this end of each connection to the store.
};

}  // namespace ddp::launcher
