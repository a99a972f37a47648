#pragma once

#include <span>

#include "launcher/process/keeper_channel.hpp"

namespace ddp::launcher {

/// How long processes get to die of SIGKILL before they are named and left.
inline constexpr Duration kKillTimeout = 5s;

/// The keeper is a small child of the launcher that starts every worker and is their subreaper, so that
/// whatever they fork stays below it, setsid or not. When the launcher's socket closes, for any reason,
/// it kills them all. The launcher is a subreaper too and does the same if the keeper dies first.
/// Neither needs root, cgroups or pidfds.
///
/// For the other nodes' sake it also pauses them when their lease runs out, even if the launcher is frozen, and it
/// keeps the launcher's sockets open until they are dead, so that nobody sees this node's end too early.
class Keeper {
 public:
  /// Forks, so it must come before any thread. The keeper writes its own name over `argv`, so that
  /// killing the launcher by its command line spares it. Its last act is to remove `scratch_folder`. Throws
  /// std::system_error.
  Keeper(std::span<char*> argv, const std::string& scratch_folder);
  Keeper(Keeper&&) = delete;
  /// Waits briefly for the keeper's exit. The socket must be closed by then.
  ~Keeper();

  /// A further folder to remove, should the launcher be killed. Empty text takes that back.
  void remove_if_orphaned(std::string_view folder);

  pid_t pid() const { return pid_; }
  UniqueFd take_socket() { return std::move(socket_); }

 private:
  pid_t pid_ = 0;
  UniqueFd socket_;
  UniqueFd orphan_note_;  // A memory file that both processes share.
};

}  // namespace ddp::launcher
