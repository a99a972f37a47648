#pragma once

#include "launcher/context.hpp"
#include "launcher/diagnosis/hook_note.hpp"
#include "launcher/output/worker_stream.hpp"

namespace ddp::launcher {

/// The launcher's side of --preload: it has the keeper start the warm process, follows its imports, and says why when
/// workers must start cold. Without --preload it does nothing.
class Preloader {
 public:
  /// Starts at once, so that the imports overlap the wait for other nodes.
  Preloader(const Context& context, KeeperChannel& keeper);

  /// Whether workers can be forked now.
  bool is_warm() const { return state_ == State::warm; }
  bool is_importing() const { return state_ == State::importing; }
  bool is_auto() const { return context_.spec.preload == std::vector<std::string>{"auto"}; }
  /// The warm process, or 0.
  pid_t pid() const { return pid_; }

  /// While it is importing: calls back from the loop when that is over, or when workers should wait no longer. An empty
  /// callback ends the wait.
  void when_settled(io::Callback callback);

  /// Returns whether the packet was about the warm process.
  bool on_packet(const Packet& packet);

  /// Takes a worker's note about its imports. Gives the reason if the attempt must start again.
  std::optional<std::string> on_note(const HookNote& note);

 private:
  enum class State { cold, importing, warm };

  void start(const ScratchFolder::Result& files);
  UniqueFd open_stream(Stream stream);
  void on_line(std::string_view line);
  void on_exit(ExitStatus status);
  void send_refresh();
  void go_cold(const std::string& reason);
  void settle(State state);

  const Context& context_;
  KeeperChannel& keeper_;
  State state_ = State::cold;
  pid_t pid_ = 0;
  TimePoint started_ = Clock::now();
  std::string module_;  // The one that is being imported.
  LineSplitter lines_{std::string::npos, [this](std::string_view line) { on_line(line); }};
  bool was_ready_ = false;
  bool wants_refresh_ = false;
  UniqueFd orders_;
  std::optional<io::PipeReader> news_;
  std::map<Stream, WorkerStream> streams_;
  io::Callback on_settled_;
  io::Timer remark_timer_{context_.loop};
  io::Timer timeout_timer_{context_.loop};
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
