#pragma once

#include "base/io/pipes.hpp"
#include "launcher/process/spawn.hpp"
#include "launcher/ssh/frames.hpp"
#include "launcher/ssh/ssh.hpp"

namespace ddp::launcher::ssh {

/// The ssh process that leads to one host's relay. It has a session of its own, so that Ctrl-C reaches the head alone,
/// and it dies with the head. SIGCHLD and SIGPIPE must be blocked. Handlers must not destroy it.
class SshLink {
 public:
  struct Handlers {
    /// `noise` is what ssh and the login's start-up files have printed.
    std::function<void(std::string_view version, std::string_view noise)> on_greeting;
    /// May throw std::runtime_error for a malformed frame, which loses the link.
    std::function<void(const Frame&)> on_frame;
    std::function<void(Ending)> on_lost;
  };

  /// `ssh` needs no arguments. `program` is the path at which to look for ddplaunch. Throws std::system_error.
  SshLink(io::EventLoop& loop, Command ssh, std::string destination, std::string program, Handlers handlers);
  SshLink(SshLink&&) = delete;
  /// Kills ssh if it is still there.
  ~SshLink();

  void send(const Frame& frame);
  void set_paused(bool paused) { out_->set_paused(paused); }

  /// For each SIGCHLD.
  void check_exit();

  /// No handler runs after these. A relay that is hung up on ends by itself, and ssh with it.
  void hang_up();
  void kill();
  void await_exit(TimePoint deadline);

 private:
  void on_bytes(std::string_view bytes);
  void find_greeting();
  void lose(Ending why);

  std::string destination_;
  std::string program_;
  Handlers handlers_;
  pid_t pid_ = 0;  // 0 once it is reaped.
  std::optional<io::PipeWriter> in_;
  std::optional<io::PipeReader> out_;
  std::optional<io::PipeReader> err_;
  std::string unread_;
  std::string said_;
  bool greeted_ = false;
};

}  // namespace ddp::launcher::ssh
