#pragma once

// The side of `ddplaunch status` that reads log folders. Each returns the exit status, or throws LaunchError.

#include "apps/ddplaunch/command_line.hpp"
#include "launcher/diagnosis/view.hpp"

namespace ddp::cli {

/// Whether the words ask for a row for each run.
bool lists_runs(const CommandWords& words);

/// Throws for flags that do not go together.
void check_folder_flags(const CommandWords& words);

/// The operands are log folders. `terminal_width` counts only on a terminal.
int show_past_runs(const CommandWords& words, std::size_t terminal_width);

/// For --html with a running job.
int write_job_page(const launcher::JobView& job, const std::string& file);

}  // namespace ddp::cli
