#pragma once

#include "launcher/checkpoints/write_watch.hpp"
#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Follows the files that this node's workers save in one attempt, with or without --checkpoints. It names those that
/// were cut off, and notices a restart that begins from step 0 again. All paths are absolute.
class SaveMonitor {
 public:
  struct Paths {
    std::set<std::string> open;     ///< To a torch.save that has not returned.
    std::set<std::string> drafted;  ///< Those of `open` that are written elsewhere first.
    std::set<std::string> closed;
    std::set<std::string> interrupted;
    std::set<std::string> cut_off;
    std::set<std::string> failed;
  };

  explicit SaveMonitor(AttemptState& attempt);
  SaveMonitor(SaveMonitor&&) = delete;
  ~SaveMonitor();

  /// For each torch.save that returns.
  void set_on_saved(io::Callback on_saved) { on_saved_ = std::move(on_saved); }
  const Paths& paths() const { return paths_; }

  /// Takes what a WriteWatch has seen of the stop. Calls back within seconds, perhaps at once.
  void workers_ended(const WriteWatch& writes, bool may_restart, io::Callback done);

  void receive(const FilesCutOff& news) { history_.cut_off(news.files); }
  void receive(BeganAgain);

 private:
  void on_note(int worker, const HookNote& note);
  void on_first_step(const HookNote& note);
  void on_reported_step(std::int64_t step);
  void began_again(const std::string& evidence);
  void report_cut_off(const std::set<std::string>& paths, bool may_restart);

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  SaveHistory& history_ = context_.saves;
  TimePoint started_ = Clock::now();
  Paths paths_;
  std::map<std::string, int> writer_of_;
  io::Callback on_saved_;
  bool has_reported_step_ = false;
  io::Background disk_{context_.loop};
};

}  // namespace ddp::launcher
