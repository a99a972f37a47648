#pragma once

#include <utility>

#include "rendezvous/protocol/heartbeat.hpp"
#include "rendezvous/protocol/local_attempt.hpp"
#include "rendezvous/protocol/past_coordinators.hpp"
#include "rendezvous/protocol/suspension.hpp"

namespace ddp::protocol {

/// One node's side of the protocol. Like the Coordinator it is pure: events and time in, actions out.
///
/// Its state has three parts: its Stage, the Heartbeat of its link to a coordinator, and its LocalAttempt. An attempt
/// outlives links, and ends only on a coordinator's word or with proof that its coordinator has ended.
///
/// Where another group could form, the workers run on a lease that ends before the coordinator's copy of it, and before
/// this node's promise to back no other coordinator. They are paused while there is none.
class Member {
 public:
  struct Settings {
    JobRules rules;
    NodeInfo node;
    bool exit_ends_job = false;  ///< A scheduler may kill every node as soon as one exits with an error.
    std::optional<Duration> exit_barrier_timeout;  ///< Without one, a finished node waits for the others.
  };

  /// A coordinator that has been found.
  struct Leader {
    std::string place;  ///< For messages.
    std::string term;   ///< See PeerStatus.
    bool is_local = false;
    bool standalone = false;
  };

  struct HangUp {};
  struct Send {
    Message message;
  };
  struct CloseStore {};
  struct KillWorkers {};
  /// Whatever becomes of this process, no worker may run after that time. It also continues paused workers.
  struct Lease {
    TimePoint until;
  };
  /// The last Lease has run out. This is only news, since the workers must be paused without this process's help.
  struct Paused {};
  struct Launch {
    Assignment assignment;
    Lease lease;
  };
  /// OpenStore is answered by a StoreOpened, Launch by workers_ended(). AttemptOver and Notice are
  /// for the user. End is the last action, and comes only when no worker is left.
  using Action = std::variant<HangUp, Send, Admit, OpenStore, CloseStore, Lease, Paused, Launch, Stop, KillWorkers,
                              AttemptOver, Notice, Post, End>;

  /// `endpoint` is for messages.
  Member(Settings settings, std::string endpoint, TimePoint now);

  /// It wants a new link to a coordinator.
  bool is_searching() const { return stage_ < Stage::ending && !has_working_link(); }
  bool is_overdue() const { return heartbeat_.is_overdue(); }
  /// Whether it could join one now. While it is bound, that can only be its last one.
  bool is_ready() const { return is_searching() && !(attempt_ && attempt_->over); }
  bool is_bound(TimePoint now) const;
  bool is_in_attempt() const { return attempt_.has_value(); }
  const ConfigurationLog& configurations() const { return configurations_; }
  /// The job's, once it knows them.
  const JobRules& rules() const;
  /// Its coordinator, or the last that it had.
  const Leader& leader() const { return leader_; }
  bool was_served() const { return leader_.standalone; }

  /// The term of a coordinator whose crash it is sure of, if the job has not gone on since.
  const std::string& crashed_term() const { return past_.crashed(); }
  /// Whether the job may be over for all that it knows, so that refused calls are a reason to stop waiting.
  bool may_be_left_behind() const;

  /// Completes its NodeInfo.
  void set_listener(std::string address, std::uint16_t port, std::set<std::string> addresses);
  /// Any earlier link must have been given up with hang_up(), and that action carried out.
  void join(Leader leader, TimePoint now);
  void hang_up();
  /// Why the latest try to find a coordinator failed.
  void unreachable(std::string why) { problem_ = std::move(why); }
  /// Nothing listens at the endpoint.
  void saw_endpoint_closed(TimePoint now);
  /// That launcher and its workers have ended.
  void saw_gone(const std::string& identity, TimePoint now);
  /// The process of its last coordinator has ended, though that node's workers may live until release().
  void coordinator_crashed(TimePoint now);
  /// Its last coordinator has stepped down, which it does only when all its leases are over.
  void coordinator_stepped_down(TimePoint now);
  /// Frees it of its promise to its last coordinator, which has ended.
  void release() { bound_until_ = TimePoint::min(); }
  /// So many members are gone that no majority can come about, unless one that it cannot find has gone on.
  void lose_hope(TimePoint now);

  void receive(const Message& message, TimePoint now);
  void disconnected(LinkEnd how, TimePoint now);

  /// For StoreOpened, Abort, Withdraw and Post. A Post may be lost with a link.
  void send(Message message);
  void worker_failed(bool blames_peer, TimePoint now);
  void workers_ended(Outcome outcome, TimePoint now);

  /// Stops the workers with this signal and leaves the job.
  void leave(int signal, bool ends_job, TimePoint now);
  /// After leave(): kills the workers, and waits for no other node.
  void hurry(TimePoint now);
  /// Ends this node's part for a reason of its own.
  void abandon(Verdict verdict, TimePoint now);

  /// To be called at next_deadline(); more often does no harm.
  void advance(TimePoint now);
  TimePoint next_deadline() const;

  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }

 private:
  /// It passes through these in order, and may skip some.
  enum class Stage {
    applying,  ///< No coordinator has answered yet.
    admitted,
    established,  ///< A coordinator with a majority has told it of the job's past.
    leaving,      ///< It got a stop signal, and stays only while others need it.
    hurrying,     ///< It got a second one.
    ending,       ///< It has its verdict, and waits for its workers to end.
    ended,
  };
  using Event = LocalAttempt::Event;

  void on_pong(const Pong& pong);
  void on_configuration(const Configuration& configuration);
  void on_start(const Start& start);
  void on_dropped();
  void catch_up(TimePoint now);
  void lose_link(std::string why);

  void change(Event event, Stop stop = {.signal = SIGTERM});
  void end_workers(Stop stop);
  void report_done(Outcome outcome);
  void end_attempt(AttemptOver over);
  void end_attempt(std::string reason);
  void settle();
  bool may_leave() const;
  void decide(Verdict verdict);
  void close_store();

  void begin_giving_up();
  Verdict reason_to_give_up() const;
  void warn_of_silence(const std::string& what_happened);
  void report_waiting();

  bool is_alone() const { return settings_.rules.max_nodes == 1; }
  bool is_linked() const { return heartbeat_.state() != Heartbeat::State::unlinked; }
  bool has_working_link() const { return is_linked() && !is_overdue(); }
  bool has_workers() const { return attempt_ && attempt_->has_workers(); }
  bool workers_run() const { return attempt_ && attempt_->state == LocalAttempt::State::running; }
  TimePoint silence_warning_due() const;
  TimePoint exit_barrier_due() const;
  TimePoint held_stop_due() const;

  Settings settings_;
  std::string endpoint_;
  TimePoint started_;
  TimePoint now_;
  SuspensionDetector suspension_;
  Stage stage_ = Stage::applying;
  std::vector<Action> actions_;

  // The job.
  ConfigurationLog configurations_;
  std::optional<Assignment> last_;
  std::optional<LocalAttempt> attempt_;
  bool holds_store_ = false;
  std::optional<Confirm> withheld_;  // Until the workers of the attempt before have ended.
  std::optional<Withdraw> withdrawal_;
  std::optional<Leave> departure_;
  std::optional<Verdict> verdict_;

  // Coordinators.
  Leader leader_;
  Heartbeat heartbeat_;
  int joins_ = 0;
  std::optional<TimePoint> lease_end_;
  TimePoint bound_until_ = TimePoint::min();
  PastCoordinators past_;

  // Waits.
  std::string problem_ = "no answer yet";
  bool warned_of_silence_ = false;
  Reminder reminder_;
  TimePoint give_up_at_;
  TimePoint exit_barrier_ends_ = kNever;
};

}  // namespace ddp::protocol
