#pragma once

#include "launcher/metrics/lines.hpp"
#include "launcher/monitor/attempt_state.hpp"
#include "launcher/process/process_table.hpp"
#include "launcher/scratch/line_pipe.hpp"

namespace ddp::launcher {

/// The server for torch.distributed.elastic.timer's FileTimerClient, for one attempt. A rank that overruns its
/// timer ends the attempt.
class WorkerTimers {
 public:
  /// Its pipe comes with the scratch folder's next make().
  WorkerTimers(AttemptState& attempt, std::string path);

  const std::string& path() const { return pipe_.path(); }

 private:
  struct Running {
    TimerRequest request;
    TimePoint deadline;
  };

  void on_line(std::string_view line);
  void expire();
  void schedule();
  void on_expiry(const TimerRequest& request);
  void enforce(const TimerRequest& request, const ProcessTree& tree);

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  LinePipe pipe_;
  io::Timer timer_{context_.loop};
  io::Background scan_{context_.loop};
  std::map<std::pair<int, std::string>, Running> running_;
};

}  // namespace ddp::launcher
