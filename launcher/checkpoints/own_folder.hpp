#pragma once

#include "base/text.hpp"
#include "base/unique_fd.hpp"
#include "launcher/checkpoints/record.hpp"
#include "launcher/spec/checkpoint_spec.hpp"

namespace ddp::launcher {

/// Scripts that sort a folder's entries by the number in each name then take it for the oldest, and do not fail.
inline constexpr std::string_view kOwnFolderName = ".ddplaunch-0";

/// The launcher's hidden folder beside the checkpoints. It has the record, the workers' drafts, what was moved aside,
/// and a lock that shows which jobs are alive. Every function but the first two may block.
///
/// It is made only once there is a checkpoint, since a script may expect its output folder to be empty or missing.
class OwnFolder {
 public:
  /// `job` is the same on all nodes of a job, and tells it from others.
  OwnFolder(const CheckpointPattern& pattern, std::string_view job);

  /// Each atomic torch.save makes a folder whose path starts with this.
  std::string draft_prefix() const { return fmt::format("{}/saving-{}-{:x}-", path_, pattern_key_, job_byte_); }
  std::string record_path() const { return path_ + "/checkpoints.json"; }

  /// Shows this job as alive, if it can. Without `may_create`, only if the folder is there.
  void claim(bool may_create);
  bool has_other_job() const;
  /// How far the file system's clock is ahead of this machine's. Zero until it is claimed.
  Duration clock_lead() const { return clock_lead_; }

  ParsedRecord read_record() const;
  /// Keeps the entries of other patterns, and drops those whose checkpoints have gone. Throws std::system_error.
  void write_record(CheckpointRecord record) const;

  /// Returns where the checkpoint is now. Throws std::system_error.
  std::string move_aside(const std::string& name) const;
  /// Removes what killed torch.save calls have left. This job must have no process.
  void remove_drafts() const;

 private:
  std::string beside_;
  std::string path_;
  std::string pattern_key_;
  std::int64_t job_byte_;
  UniqueFd lock_;
  Duration clock_lead_{};
};

}  // namespace ddp::launcher
