#pragma once

#include "launcher/events/events.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

struct ConsoleText {
  Verbosity level;
  std::string text;  ///< Without a final newline, and without control characters that could drive a terminal.
};

/// An event in words. That of a failed job is the report.
ConsoleText console_text(const Event& event);

}  // namespace ddp::launcher
