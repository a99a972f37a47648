#pragma once

#include <list>

#include "rendezvous/protocol/coordinator/pool.hpp"
#include "rendezvous/protocol/participant.hpp"
#include "tests/simulation/network.hpp"
#include "tests/simulation/referee.hpp"

namespace ddp::test {

/// The real Participants, and the real pool of `ddplaunch serve`, on a simulated network. It stands in for the
/// launcher's I/O, its keeper and its workers. Each machine has a clock of its own; the first has the endpoint.
class SimulatedJob {
 public:
  /// A launcher, or `ddplaunch serve`.
  class Program : public Process {
   public:
    Program(SimulatedJob& job, Machine& its_machine) : Process(job.timeline, its_machine), job_(job) {}
    /// Has `advance` run at that reading of this machine's clock, in place of any earlier call.
    void wake_at(TimePoint deadline);
    virtual void advance() = 0;

    /// Until its workers are dead too.
    bool listens = true;

   protected:
    SimulatedJob& job_;

   private:
    TimePoint wake_ = kNever;
    int wakes_in_a_row_ = 0;
  };

  class Node : public Program {
   public:
    Node(SimulatedJob& job, Machine& its_machine, protocol::Participant::Settings settings, std::uint16_t listener);
    void receive(protocol::LinkId link, const protocol::Message& message) override;
    void closed(protocol::LinkId link, protocol::LinkEnd how) override;
    void advance() override;
    void pump();
    void end_workers(protocol::Outcome outcome);
    void end_workers_soon(std::vector<int> protocol::Outcome::* fate, Duration longest);
    /// Of the launcher, its keeper and its workers together.
    void suspend(Duration length);

    protocol::NodeInfo info;
    protocol::Participant participant;
    bool slow_to_stop = false;
    bool told_to_leave = false;
    std::optional<protocol::Assignment> running;  ///< Also while the workers are paused.
    bool paused = false;                          ///< By the keeper or a suspension.
    int launches = 0;
    int lease_pauses = 0;
    std::set<std::uint16_t> finished_groups;  ///< By store.
    std::optional<protocol::Verdict> verdict;
    std::vector<std::pair<TimePoint, std::string>> notices;

   private:
    void perform(const protocol::Member::Action& action);
    void call(const protocol::Call& call);
    void launch(const protocol::Member::Launch& launch);
    void renew(TimePoint lease_end);
    void pause();
    void resume();
    void work();

    std::uint16_t listener_;
    std::set<protocol::LinkId> calls_;
    std::map<protocol::LinkId, std::string> dialled_;
    int suspensions_ = 0;
    Duration work_left_{};
    TimePoint works_since_;
    int stretches_ = 0;  // Of work without a pause.
    bool dying_ = false;
    TimePoint lease_end_ = kNever;
  };

  struct Habits {
    Duration longest_stop{};  ///< Of workers that are told to.
    Duration longest_kill{};
    double clock_drift = 0;
    /// A killed program's connections may end in resets, unless its keeper holds them.
    bool dies_untidily = false;
    /// Gives how long workers that start now run until they succeed. Without it they run until told otherwise.
    std::function<Duration()> work;
    /// Every machine is in every node's --rdzv-endpoint.
    std::size_t listed_machines = 1;
    std::optional<Duration> exit_barrier_timeout;
  };

  explicit SimulatedJob(protocol::JobRules rules, std::uint64_t seed = 0)
      : timeline(seed), network(timeline), referee(rules), rules_(std::move(rules)) {}

  /// Machines are made when they are first named.
  Machine& machine(const std::string& name);

  // Each of these goes on to deliver whatever takes no time.
  Node& add(const std::string& name, protocol::NodeInfo info = {});
  Program& serve(const std::string& name);
  void fail(Node& node, protocol::WorkerFailure failure);
  void finish(Node& node);
  void kill(Program& program);
  /// Nobody hears of it until the machine is up again.
  void power_off(Machine& machine, Duration until_reboot);
  void leave(Node& node, int signal);
  int cut_off(const std::vector<const Node*>& nodes);
  void run_for(Duration duration = {}) { timeline.run_until(now() + duration); }

  TimePoint now() const { return timeline.now(); }
  std::list<Node>& nodes() { return nodes_; }
  std::list<Machine>& machines() { return machines_; }

  Timeline timeline;
  Network network;
  Referee referee;
  Habits habits;
  /// Gets a line for every message and every turn of events.
  std::function<void(const std::string&)> trace;

 private:
  class Server;
  using PortState = std::pair<std::string, std::uint16_t>;

  void transmit(Program& from, const protocol::Transmit& transmit);
  void close_all(Program& program);
  void tell(const Program& who, const std::string& what) const;

  protocol::JobRules rules_;
  std::list<Machine> machines_;
  std::map<std::string, Machine*> by_name_;
  std::map<std::string, Machine*> by_address_;
  std::list<Node> nodes_;
  std::vector<std::unique_ptr<Program>> servers_;
  std::map<PortState, Program*> listeners_;
  std::uint16_t stores_ = 0;
};

}  // namespace ddp::test
