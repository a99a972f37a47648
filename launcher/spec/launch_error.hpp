#pragma once

#include <stdexcept>

#include "base/text.hpp"

namespace ddp::launcher {

inline constexpr int kExitBadUsage = 2;
inline constexpr int kExitCannotExecute = 126;
inline constexpr int kExitNotFound = 127;

/// Ends the launcher before any worker starts. The message names the cause and the remedy.
class LaunchError : public std::runtime_error {
 public:
  template <class... Args>
  LaunchError(int exit_status, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(escaped(fmt::format(format, std::forward<Args>(args)...))), exit_status_(exit_status) {}
  template <class... Args>
  explicit LaunchError(fmt::format_string<Args...> format, Args&&... args)
      : LaunchError(kExitBadUsage, format, std::forward<Args>(args)...) {}

  /// 1 for any other kind of error.
  static int exit_status(const std::exception& error) {
    const auto* own = dynamic_cast<const LaunchError*>(&error);
    return own != nullptr ? own->exit_status_ : 1;
  }

 private:
  int exit_status_;
};

}  // namespace ddp::launcher
