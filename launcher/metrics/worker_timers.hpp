#pragma once

#include "launcher/metrics/lines.hpp"
#include "launcher/scratch/line_pipe.hpp"

namespace ddp::launcher {

/// The server for torch.distributed.elastic.timer's FileTimerClient, for one attempt.
class WorkerTimers {
 public:
  /// Its pipe comes with the folder's next make().
  WorkerTimers(io::EventLoop& loop, ScratchFolder& folder, std::string path,
               std::function<void(const TimerRequest&)> on_expiry);

  const std::string& path() const { return pipe_.path(); }

 private:
  struct Running {
    TimerRequest request;
    TimePoint deadline;
  };

  void on_line(std::string_view line);
  void expire();
  void schedule();

  LinePipe pipe_;
  io::Timer timer_;
  std::function<void(const TimerRequest&)> on_expiry_;
  std::map<std::pair<int, std::string>, Running> running_;
};

}  // namespace ddp::launcher
