#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ddp::launcher {

inline constexpr std::string_view kCheckpointMacro = "${checkpoint}";
inline constexpr const char* kCheckpointVariable = "DDP_CHECKPOINT";

/// The value of --checkpoints, cut before its first part that has a wildcard, or else before its last part.
struct CheckpointPattern {
  /// Throws std::invalid_argument, whose text goes on from the quoted pattern.
  static CheckpointPattern parse(std::string_view text);

  std::string text() const { return folder + names; }
  bool has_wildcard() const;
  /// The name of the checkpoint that a path within `folder` is or lies in, if there is one.
  std::optional<std::string> checkpoint_of(std::string_view path) const;

  std::string folder;  ///< Empty, or with a final slash.
  std::string names;
};

struct CheckpointSpec {
  enum class AtTimeLimit { nothing, stop, requeue };

  /// `resume_with` for that checkpoint.
  std::vector<std::string> resume_arguments(const std::string& path) const;

  CheckpointPattern pattern;
  std::vector<std::string> resume_with;
  AtTimeLimit at_time_limit = AtTimeLimit::nothing;
  std::string slurm_job;  ///< For `at_time_limit`.
};

/// Cuts text into words at blanks, as a shell's quotes and backslashes allow, and expands nothing. Throws
/// std::invalid_argument as above.
std::vector<std::string> split_words(std::string_view text);

}  // namespace ddp::launcher
