#pragma once

#include "rendezvous/protocol/local_roles.hpp"

namespace ddp::protocol {

/// The coordinators of `ddplaunch serve`: one for each job id that has a node, with the rules of its first. Pure.
/// It keeps nothing that a restart would have to restore, since the nodes bring their job's past with them.
class CoordinatorPool {
 public:
  static constexpr std::size_t kMostJobs = 1024;

  /// A Notice is for the log.
  using Action = std::variant<Transmit, Close, Notice>;

  CoordinatorPool(Contact self, TimePoint now) : self_(std::move(self)), started_(now) {}

  /// `job` is from the connection's Hello.
  void receive(LinkId link, const std::string& job, const Message& message, TimePoint now);
  void closed(LinkId link, LinkEnd how, TimePoint now);

  /// To be called at next_deadline(); more often does no harm.
  void advance(TimePoint now);
  TimePoint next_deadline() const;
  std::vector<Action> take_actions() { return std::exchange(actions_, {}); }

 private:
  struct Job {
    Job(const Coordinator::Settings& settings, TimePoint now) : coordinator(settings, now) {}
    Coordinator coordinator;
    std::set<LinkId> links;
  };
  using Jobs = std::map<std::string, Job>;

  void on_join(LinkId link, const std::string& job, const Join& join, TimePoint now);
  void deliver(Jobs::iterator job);
  void forget(Jobs::iterator job);

  Contact self_;
  TimePoint started_;
  int terms_ = 0;
  Jobs jobs_;
  std::map<LinkId, Jobs::iterator> job_of_;
  /// By incarnation, so that a node that was cut off does not run a finished job again.
  std::deque<std::pair<std::string, Verdict>> recent_verdicts_;
  std::vector<Action> actions_;
};

}  // namespace ddp::protocol
