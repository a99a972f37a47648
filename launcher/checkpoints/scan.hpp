#pragma once

#include "launcher/checkpoints/checkpoint.hpp"
#include "launcher/spec/checkpoint_spec.hpp"

namespace ddp::launcher {

/// The newest `most` that match, oldest first, with all forms silent. `clock_lead` is how far the file system's clock
/// is ahead of this machine's. Throws std::system_error if the pattern's folder is there but cannot be read.
std::vector<Checkpoint> scan_checkpoints(const CheckpointPattern& pattern, std::size_t most, Duration clock_lead);

/// Nothing if the file cannot be opened.
std::optional<FileForm> read_form(const std::string& path);

/// Fills in its files' forms.
void read_forms(const CheckpointPattern& pattern, Checkpoint& checkpoint);

}  // namespace ddp::launcher
