#pragma once

#include <deque>

#include "launcher/agent/stop_gate.hpp"
#include "launcher/agent/supervisor.hpp"
#include "launcher/agent/worker.hpp"
#include "launcher/monitor/attempt_monitor.hpp"
#include "launcher/preload/preloader.hpp"

namespace ddp::launcher {

/// This node's workers for one attempt: it has the keeper start them, and carries out what the
/// Supervisor decides.
class Attempt {
 public:
  /// Called from the loop or from on_packet(). Only on_ended may destroy the attempt.
  struct Handlers {
    /// Once, and once more if a failure that blames a peer is followed by one that does not.
    std::function<void(bool blames_peer)> on_failure;
    /// No process is left, or those that are have been named.
    std::function<void(protocol::Outcome, const WriteWatch&)> on_ended;
  };

  /// Calls back once, within seconds, with more variables for every worker.
  using FindVariables = std::function<void(std::function<void(const Environment::Variables&)>)>;

  /// The workers start when their files and variables are there, or have been waited for long enough.
  Attempt(const Context& context, KeeperChannel& keeper, Preloader& preloader, AttemptMonitor& monitor,
          const protocol::Assignment& assignment, const FindVariables& find_variables, Handlers handlers);
  Attempt(Attempt&&) = delete;
  ~Attempt();

  void on_packet(const Packet& packet);
  void stop(const protocol::Stop& stop);
  void kill();
  void follow_window_size() { for_each_stream(&WorkerStream::follow_window_size); }

 private:
  void prepare(const FindVariables& find_variables);
  void start_workers();
  void call_off_if_unstarted();
  void describe_processes(std::function<void(const std::string&)> done);
  void worker_ended(int index, ExitStatus status);
  void blame(const Worker& worker);
  void schedule();
  void act();
  void report_stragglers(Duration until_kill);
  void report_children();
  void report_swept(std::string_view processes);
  void name_survivors();
  bool is_over() const { return end_ && unanswered_ == 0; }
  void finish();
  protocol::Outcome outcome() const;
  void for_each_stream(void (WorkerStream::*action)());

  const Context& context_;
  KeeperChannel& keeper_;
  Preloader& preloader_;
  AttemptMonitor& monitor_;
  Handlers handlers_;
  Supervisor supervisor_;
  StopGate gate_{monitor_.state(), keeper_};
  std::deque<Worker> workers_;
  std::map<Stream, std::shared_ptr<const Destination>> filtered_logs_;
  bool has_folders_ = false;
  bool is_preparing_ = true;
  int unanswered_ = 0;  // Looks for evidence, which the end must wait for.
  std::optional<Supervisor::Finish> end_;
  std::optional<int> first_to_fail_;
  io::Timer timer_{context_.loop};
  io::Timer unstarted_{context_.loop};
  io::Background process_list_{context_.loop};
  io::Lifetime lifetime_;
};

}  // namespace ddp::launcher
