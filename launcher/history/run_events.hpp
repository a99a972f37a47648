#pragma once

#include "launcher/history/run.hpp"

namespace ddp::launcher {

/// What events.jsonl tells of a run, with report.json for an end that the log has lost. Throws LaunchError.
PastRun run_from_events(const RunFiles& files);

}  // namespace ddp::launcher
