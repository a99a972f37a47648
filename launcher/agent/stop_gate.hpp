#pragma once

#include "launcher/checkpoints/write_watch.hpp"
#include "launcher/monitor/attempt_state.hpp"

namespace ddp::launcher {

/// Passes the Supervisor's orders on to the keeper, but holds a stop signal back from a worker that is in the middle
/// of writing a file. SIGKILL is never held, so --shutdown-timeout bounds the wait.
class StopGate {
 public:
  StopGate(AttemptState& attempt, KeeperChannel& keeper)
      : attempt_(attempt), keeper_(keeper), pids_(static_cast<std::size_t>(attempt.context.plan.workers())) {}
  StopGate(StopGate&&) = delete;

  void started(int worker, pid_t pid) { pids_.at(static_cast<std::size_t>(worker)) = pid; }
  /// Otherwise a writer that handles the signal gets it at once, since it may need all of the time to save.
  void set_after_failure() { is_after_failure_ = true; }
  void pass(const Packet& order);

  const WriteWatch& watch() const { return watch_; }

 private:
  void look();
  void take(const WorkersFiles& seen, std::size_t orders);
  bool must_wait(const Packet& order, const WorkersFiles& seen, const std::map<int, std::string>& writers) const;
  void announce(const std::map<int, std::string>& writers);

  AttemptState& attempt_;
  KeeperChannel& keeper_;
  std::vector<pid_t> pids_;
  bool is_after_failure_ = false;
  bool is_killing_ = false;
  std::vector<Packet> new_orders_;  // No look has begun since they came.
  std::vector<Packet> held_;
  std::optional<TimePoint> first_look_at_;
  bool has_announced_ = false;
  WriteWatch watch_;
  io::Timer timer_{attempt_.context.loop};
  io::Background processes_{attempt_.context.loop};
};

}  // namespace ddp::launcher
