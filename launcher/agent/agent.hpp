#pragma once

#include "launcher/agent/attempt.hpp"
#include "launcher/agent/time_limit.hpp"
#include "launcher/plan/survey.hpp"
#include "launcher/process/signals.hpp"
#include "launcher/status/status_socket.hpp"
#include "rendezvous/transport/transport.hpp"

namespace ddp::launcher {

/// The signals that the launcher acts on, which must be blocked before any thread starts.
std::set<int> watched_signals(const JobSpec& spec);

/// Runs this node's part in the job. It only wires: the Participant decides, the Transport talks to other
/// nodes, each Attempt looks after its workers, and its AttemptMonitor explains what becomes of them.
class Agent {
 public:
  explicit Agent(const Context& context);

  /// Runs the loop until the job is over here and no other node needs this one.
  protocol::Verdict run();

  bool started_workers() const { return last_assignment_.has_value(); }
  const std::optional<protocol::WorkerFailure>& first_failure() const { return first_failure_; }
  /// Of the signal that stopped it. Empty if that was the terminal, or there was none.
  const std::string& sender() const { return sender_; }
  /// Whether it is the one node that should act for a job that has ended: the coordinator, or else node rank 0.
  bool speaks_for_job() const { return speaks_for_job_; }
  /// Whether --at-time-limit has stopped the job.
  bool is_time_up() const { return is_time_up_; }

 private:
  struct Hold {
    protocol::Verdict verdict;
    TimePoint until;
  };

  void await_nodes(Duration delay);
  void on_packet(const Packet& packet);
  void on_signal(int signal);
  void find_sender();
  bool is_first_among_nodes() const;
  void on_keeper_lost();
  void end_without_keeper();
  void on_attempt_ended(protocol::Outcome outcome, const WriteWatch& writes);
  void on_time_up();
  void pump();
  void perform(const protocol::Participant::Action& action);
  void perform(const protocol::Member::Action& action);
  void on_attempt_over(const protocol::AttemptOver& over);
  void hold(const protocol::AttemptOver& over);
  void restart(std::string reason);
  void open_store(int attempt);
  void start_attempt(const protocol::Assignment& assignment);
  void pump_soon();
  void start_status_servers();
  JobView outline() const;
  void find_interface_variables(const protocol::Assignment& assignment,
                                std::function<void(const Environment::Variables&)> done);

  const Context& context_;
  protocol::Participant participant_;
  protocol::Member& member_ = participant_.member();
  NetworkSurvey network_{context_.loop, context_.environment};
  transport::Transport transport_;
  KeeperChannel keeper_;
  Preloader preloader_{context_, keeper_};
  SignalWatcher signals_;
  io::Timer timer_{context_.loop};
  io::Background killing_{context_.loop};
  io::Background finding_sender_{context_.loop};
  GpuMonitor gpus_;
  std::unique_ptr<RequestServer> status_socket_;
  std::unique_ptr<RequestServer> http_port_;
  std::optional<TimeLimit> time_limit_;
  std::optional<AttemptMonitor> monitor_;  // From an attempt's start until every node is done with it.
  std::optional<Attempt> attempt_;         // While it has processes here.
  TimePoint started_ = Clock::now();
  std::string waiting_for_;
  std::optional<Hold> held_;
  std::optional<protocol::Assignment> last_assignment_;
  std::string interface_explanation_;
  std::optional<protocol::Verdict> verdict_;
  std::optional<protocol::WorkerFailure> first_failure_;
  std::string sender_;
  bool is_finished_ = false;
  bool speaks_for_job_ = false;
  bool leaving_ = false;
  bool is_time_up_ = false;
  bool gave_address_advice_ = false;
};

}  // namespace ddp::launcher
