#pragma once

// The Python files of this folder, which the binary carries so that it stays one file.

#include <array>
#include <string_view>
#include <utility>

namespace ddp::launcher {

extern const std::string_view kSitecustomizeSource;
/// The files that sitecustomize.py loads, each with its name.
extern const std::array<std::pair<std::string_view, std::string_view>, 10> kHookParts;
extern const std::string_view kDescribePythonSource;
extern const std::string_view kTimeAllReduceSource;
/// The files of the warm process, each with its name.
extern const std::array<std::pair<std::string_view, std::string_view>, 7> kWarmProcessFiles;
extern const std::string_view kShimStartSource;
extern const std::string_view kShimCallSource;

}  // namespace ddp::launcher
