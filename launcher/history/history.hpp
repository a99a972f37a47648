#pragma once

// One run's folder, as `ddplaunch status` prints it. Both throw LaunchError before they give any text. Their memory is
// bounded, whatever the size of the files.

#include "launcher/history/run_files.hpp"

namespace ddp::launcher {

/// The timeline, which ends with the report, and then the last step and the ledger.
void write_history_text(const RunFiles& files, bool with_stacks, const TextSink& sink);

/// One line: an object with `version`, `folder`, `events`, `report` and `summary`.
void write_history_json(const RunFiles& files, const TextSink& sink);

}  // namespace ddp::launcher
