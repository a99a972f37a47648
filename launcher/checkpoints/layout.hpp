#pragma once

#include "launcher/checkpoints/checkpoint.hpp"

namespace ddp::launcher {

/// What a checkpoint's files say about it, taken together.
struct Layout {
  enum class Says {
    nothing,
    whole,
    doubtful,    ///< It lacks a file that it may never have been meant to have.
    unfinished,  ///< It lacks a file that it should have, unless training has gone on without it.
    torn,
  };

  Says says = Says::nothing;
  std::string why;  ///< For the last three.
};

/// Whether the file that marks a folder as finished is older than its weights, as it is while the folder is
/// overwritten.
bool has_stale_mark(const Checkpoint& checkpoint);

/// Whether a folder has all the files of that one, at much the same sizes, and its large ones are whole by their
/// formats.
bool has_same_files(const Checkpoint& folder, const Checkpoint& other);

/// `previous` is the newest before it that is not torn, or null. `is_new` says that these `world_size` ranks wrote it.
Layout read_layout(const Checkpoint& checkpoint, const Checkpoint* previous, int world_size, bool is_new);

}  // namespace ddp::launcher
