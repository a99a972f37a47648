#pragma once

// Runs' log folders on the disk.

#include <vector>

#include "launcher/history/run_files.hpp"

namespace ddp::launcher {

/// `folder` if it has an event log, or else the runs' folders in it, the latest last. Throws LaunchError for none.
std::vector<std::string> find_run_folders(const std::string& folder);

RunFiles files_in(const std::string& run_folder);

}  // namespace ddp::launcher
