#pragma once

#include <string>

namespace ddp::launcher {

/// The writable file systems that have next to no space or inodes left, in words. Empty if there are none. It asks
/// every mount, and may block on one that has stalled.
std::string describe_full_disks();

}  // namespace ddp::launcher
