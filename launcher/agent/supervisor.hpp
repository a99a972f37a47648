#pragma once

#include <map>
#include <utility>
#include <variant>

#include "launcher/process/keeper_channel.hpp"
#include "rendezvous/protocol/messages.hpp"

namespace ddp::launcher {

/// Decides when one attempt's processes get which signal, and what became of each worker. Pure: news
/// and time in, orders for the keeper out.
///
/// A stop goes to the ranks alone. When they are gone, what they left gets SIGTERM; at the end of the
/// grace period everything gets SIGKILL; and what survives that is given up.
class Supervisor {
 public:
  struct Timing {
    Duration grace;
    /// SLURM may send a signal to every process of the task. If the keeper gets it too within this
    /// time, so did the workers, and they are not sent another. Zero elsewhere.
    Duration broadcast_window{};
    /// A node's shutdown may send SIGTERM to a worker this long before the launcher. The attempt does not
    /// end sooner, so that it counts as the node leaving and not as a failure.
    Duration shutdown_window{};
    /// From the last rank's exit to the SIGTERM for what they left. In a stop, it is at most half of the grace left.
    Duration wait_for_children{};
  };

  enum class Fate {
    finished,
    failed,
    stopped,
    failed_to_stop,  ///< It was told to stop, and then ended with another error.
    killed,
  };

  /// Say which processes the stop is waiting for.
  struct ReportStragglers {
    Duration until_kill;
  };
  /// Say which processes `wait_for_children` is waiting for.
  struct ReportChildren {};
  /// The last action.
  struct Finish {
    bool survivors;
  };
  using Action = std::variant<Packet, ReportStragglers, ReportChildren, Finish>;

  Supervisor(int workers, Timing timing)
      : workers_(static_cast<std::size_t>(workers)), running_(workers), timing_(timing) {}

  /// Returns whether this is a failure that ends the attempt or its wait for a cause, to which the caller answers with
  /// stop().
  bool worker_ended(int worker, ExitStatus status, TimePoint now);
  /// Whether such a failure still calls for that answer.
  bool awaits_cause() const { return !stop_ || stop_->await_cause; }
  void all_gone(TimePoint now);
  /// The attempt is stopped before any worker has been started.
  void call_off(TimePoint now);
  void keeper_signalled(int signal, TimePoint now) { broadcasts_[signal] = now; }

  /// Each rank is signalled once, however often this is called. `dying` workers have just raised, and get a moment to
  /// exit with their own status.
  void stop(const protocol::Stop& stop, const std::vector<int>& dying, TimePoint now);
  void kill(TimePoint now);
  void forward(int signal, TimePoint now);

  void advance(TimePoint now);
  TimePoint next_deadline() const;
  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }

  bool waits_for_children() const { return running_ == 0 && timing_.wait_for_children > Duration::zero(); }
  Fate fate(int worker) const;

 private:
  struct Worker {
    std::optional<ExitStatus> status;
    TimePoint ended_at;
    bool spared = false;
    bool told = false;  // When it ended, a stop was under way and meant for it.
    bool killed = false;
  };

  void signal_ranks(Packet::Type type, int signal, bool spared);
  bool was_broadcast(int signal, TimePoint asked_at) const;
  void plan_sweep(TimePoint now);
  void start_grace(TimePoint from);

  std::vector<Worker> workers_;
  int running_;
  Timing timing_;
  std::optional<protocol::Stop> stop_;
  TimePoint stop_asked_at_;
  int outside_stop_signal_ = 0;
  bool killing_ = false;
  bool finished_ = false;
  std::map<int, TimePoint> broadcasts_;
  std::map<int, TimePoint> forwards_;  // When each was asked for.

  TimePoint finish_not_before_ = TimePoint::min();
  TimePoint signal_at_ = kNever;
  TimePoint signal_spared_at_ = kNever;
  TimePoint sweep_at_ = kNever;
  TimePoint report_at_ = kNever;
  TimePoint report_children_at_ = kNever;
  TimePoint kill_at_ = kNever;
  TimePoint give_up_at_ = kNever;
  TimePoint finish_at_ = kNever;
  std::vector<Action> actions_;
};

}  // namespace ddp::launcher
