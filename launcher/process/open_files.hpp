#pragma once

// Which regular files processes have open for writing. All of this reads /proc.

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace ddp::launcher {

struct OpenFile {
  int worker = 0;
  std::string path;
  std::uint64_t bytes = 0;
  Duration unchanged_for{};
  bool appends = false;
  std::uint64_t caught_signals = 0;  ///< By the process that has it open.
};

struct WorkersFiles {
  std::vector<OpenFile> files;  ///< Without the processes' standard streams.
  std::set<int> living;         ///< The workers whose own processes have not begun to exit.
};

/// `workers` has the pid that each was started with, or 0. A worker's files include those of its descendants and of
/// the orphans in its session.
WorkersFiles files_written_by_workers(pid_t keeper, const std::vector<pid_t>& workers);

/// By any process that the caller may look at.
std::set<std::string> paths_written_by_anyone();

}  // namespace ddp::launcher
