#pragma once

// Reading a run's log folder. All throw LaunchError, before they give any text. Their memory is bounded, whatever
// the size of the files.

#include <functional>
#include <string>

namespace ddp::launcher {

/// `folder` if it has an event log, or else the latest run's folder in it.
std::string find_run_folder(const std::string& folder);

/// Takes a text piece by piece.
using TextSink = std::function<void(std::string_view)>;

/// The timeline, which ends with the report. Lines that are damaged, as the last may be, are counted and skipped. So is
/// one of over 8 MiB, which no launcher writes.
void write_history_text(const std::string& folder, bool with_stacks, const TextSink& sink);

/// One line: an object with `version`, `folder`, `events` and `report`.
void write_history_json(const std::string& folder, const TextSink& sink);

}  // namespace ddp::launcher
