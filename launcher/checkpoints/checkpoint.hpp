#pragma once

#include <string>
#include <vector>

#include "base/time.hpp"
#include "launcher/checkpoints/file_format.hpp"

namespace ddp::launcher {

/// A file or folder that matches --checkpoints, as one scan has found it.
struct Checkpoint {
  struct File {
    std::string name;  ///< Within the folder. Empty if the checkpoint is this file.
    FileForm form = FileForm::silent;
    TimePoint changed_at;
    std::uint64_t bytes = 0;
  };

  bool is_folder() const { return files.size() != 1 || !files.front().name.empty(); }

  std::string name;  ///< Within the pattern's folder.
  std::vector<File> files;
  std::uint64_t bytes = 0;
  std::uint64_t fingerprint = 0;  ///< Of its files' names, sizes and times.
  // Both are the file system's times, moved onto our clock.
  TimePoint begun_at;    ///< Of the oldest sign of this save.
  TimePoint changed_at;  ///< At the latest, since a file system's clock is coarse.
};

enum class CheckpointState { unknown, writing, torn, complete };

struct JudgedCheckpoint : Checkpoint {
  CheckpointState state = CheckpointState::unknown;
  std::string why;  ///< It is torn.
};

}  // namespace ddp::launcher
