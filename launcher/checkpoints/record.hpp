#pragma once

// checkpoints.json, in which a job leaves what it has learnt for the next one.

#include <map>

#include "launcher/checkpoints/checkpoint.hpp"

namespace ddp::launcher {

inline constexpr int kCheckpointRecordVersion = 1;

struct RecordEntry {
  bool operator==(const RecordEntry&) const = default;

  CheckpointState state = CheckpointState::unknown;
  std::uint64_t fingerprint = 0;     ///< The state holds only while the checkpoint has this one.
  std::uint64_t complete_bytes = 0;  ///< Its size when it was last complete, or 0.
};

/// By the checkpoints' names.
using CheckpointRecord = std::map<std::string, RecordEntry>;

struct ParsedRecord {
  enum class Trouble { none, damaged, newer };

  CheckpointRecord entries;
  Trouble trouble = Trouble::none;
};

std::string format_record(const CheckpointRecord& record);
ParsedRecord parse_record(std::string_view text);

}  // namespace ddp::launcher
