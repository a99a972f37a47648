#pragma once

// The Python files of this folder, which the binary carries so that it stays one file.

#include <string_view>

namespace ddp::launcher {

extern const std::string_view kSitecustomizeSource;
extern const std::string_view kInspectorSource;
extern const std::string_view kTerminalSource;
extern const std::string_view kDescribePythonSource;
extern const std::string_view kTimeAllReduceSource;
extern const std::string_view kWarmProcessSource;
extern const std::string_view kHazardsSource;
extern const std::string_view kWarmWorkerSource;
extern const std::string_view kShimStartSource;
extern const std::string_view kShimCallSource;

}  // namespace ddp::launcher
