#pragma once

// What the rest of this folder knows of a run's files, so that it needs no file system.

#include <cstdint>
#include <functional>
#include <limits>
#include <string>

namespace ddp::launcher {

/// Takes a text piece by piece.
using TextSink = std::function<void(std::string_view)>;

inline constexpr std::uint64_t kWholeFile = std::numeric_limits<std::uint64_t>::max();

struct RunFiles {
  std::string folder;
  /// Gives a file's last `bytes`, or nothing if it cannot be read.
  std::function<void(const std::string& name, std::uint64_t bytes, const TextSink&)> read;
  /// The time now, if the process with that pid is still writing the event log. Otherwise 0.
  std::function<double(std::int64_t pid)> written_now_by;
};

}  // namespace ddp::launcher
