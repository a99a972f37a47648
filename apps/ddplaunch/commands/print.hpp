#pragma once

#include <cstdio>

#include "base/text.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::cli {

/// To stdout, at once. Returns the exit status 0, or throws LaunchError.
inline int print(std::string_view text) {
  if ((!text.empty() && std::fwrite(&text.front(), text.size(), 1, stdout) != 1) || std::fflush(stdout) != 0)
    throw launcher::LaunchError(fmt::format("cannot write to stdout: {}", error_text(errno)), 1);
  return 0;
}

}  // namespace ddp::cli
