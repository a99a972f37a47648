#pragma once

// The Python files of this folder, which the binary carries so that it stays one file.

#include <array>
#include <string_view>
#include <utility>

namespace ddp::launcher {

extern const std::string_view kSitecustomizeSource;
/// The files that sitecustomize.py loads, each with its name.
extern const std::array<std::pair<std::string_view, std::string_view>, 9> kHookParts;
extern const std::string_view kDescribePythonSource;
extern const std::string_view kTimeAllReduceSource;
extern const std::string_view kWarmProcessSource;
extern const std::string_view kHazardsSource;
extern const std::string_view kWarmWorkerSource;
extern const std::string_view kShimStartSource;
extern const std::string_view kShimCallSource;

}  // namespace ddp::launcher
