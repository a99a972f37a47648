#pragma once

#include "launcher/checkpoints/checkpoint.hpp"

namespace ddp::launcher {

/// What a checkpoint's files say about it, taken together.
struct Layout {
  enum class Says {
    nothing,
    whole,
    lacks_ranks,  ///< It is whole but for some ranks' parts, which may be on their own nodes' disks.
    torn,
  };

  Says says = Says::nothing;
  std::string why;  ///< For the last two.
};

/// Whether the file that marks a folder as finished is older than its weights, as it is while the folder is overwritten.
bool has_stale_mark(const Checkpoint& checkpoint);

/// `previous` is the newest before it that is not torn, or null. `is_new` says that these `world_size` ranks wrote it.
Layout read_layout(const Checkpoint& checkpoint, const Checkpoint* previous, int world_size, bool is_new);

}  // namespace ddp::launcher
