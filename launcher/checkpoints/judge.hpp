#pragma once

// Decides which checkpoints are complete and which are torn. Pure. docs/guides/checkpoints.md gives the rules.

#include <optional>
#include <set>

#include "launcher/checkpoints/record.hpp"

namespace ddp::launcher {

/// What the job has seen of its own saves. The names are those of checkpoints.
struct SaveEvidence {
  int world_size = 1;
  /// Empty before an attempt. Steps vouch only for what was written since.
  std::optional<TimePoint> attempt_started_at;
  /// Every rank has taken a step at or after this time. kNever if all have exited with 0.
  std::optional<TimePoint> all_stepped_at;
  bool has_ended = true;              ///< No process of the job is left.
  std::set<std::string> open;         ///< A process has it open for writing.
  std::set<std::string> closed;       ///< Its writer was seen to finish it during a stop.
  std::set<std::string> interrupted;  ///< Its writer closed it after a signal, whose handler may have cut it short.
  std::set<std::string> cut_off;      ///< Its writer died, perhaps just after the last byte.
  std::set<std::string> failed;       ///< torch.save raised, which still leaves a zip with a directory.
};

/// `checkpoints` and the result are oldest first. `record` has all that were there before the attempt.
std::vector<JudgedCheckpoint> judge_checkpoints(const std::vector<Checkpoint>& checkpoints,
                                                const CheckpointRecord& record, const SaveEvidence& evidence);

/// Takes in what has been judged. While the job runs, a checkpoint that is not complete may still become so.
void update_record(CheckpointRecord& record, const std::vector<JudgedCheckpoint>& judged, bool has_ended);

}  // namespace ddp::launcher
