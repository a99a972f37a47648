#pragma once

#include "launcher/history/run_files.hpp"

namespace ddp::launcher {

/// A run as one HTML page that has no script and loads nothing. Its size is bounded, whatever the size of the files.
/// Throws LaunchError.
std::string run_page(const RunFiles& files);

extern const std::string_view kPageStyle;

}  // namespace ddp::launcher
