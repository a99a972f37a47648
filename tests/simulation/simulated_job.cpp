#include "tests/simulation/simulated_job.hpp"

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "rendezvous/protocol/codec.hpp"

namespace ddp::test {

using namespace protocol;
using namespace std::chrono_literals;

namespace {

constexpr std::uint16_t kEndpointPort = 29400;
constexpr Duration kCallTimeout = 2s;
constexpr std::size_t kHeldLinks = 2;  // Fewer than a real keeper holds, since these jobs are small.

}  // namespace

class SimulatedJob::Server : public Program {
 public:
  Server(SimulatedJob& job, Machine& its_machine)
      : Program(job, its_machine),
        pool_({.identity = fmt::format("serve{}", job.servers_.size()), .name = machine.name}, clock()) {}

  void receive(LinkId link, const Message& message) override {
    pool_.receive(link, "job", message, clock());
    pump();
  }
  void closed(LinkId link, LinkEnd how) override {
    pool_.closed(link, how, clock());
    pump();
  }
  void advance() override {
    pool_.advance(clock());
    pump();
  }

 private:
  void pump() {
    for (const auto& action : pool_.take_actions()) {
      if (const auto* transmit = std::get_if<Transmit>(&action)) job_.transmit(*this, *transmit);
      if (const auto* close = std::get_if<Close>(&action)) job_.network.close(*this, close->link);
    }
    wake_at(pool_.next_deadline());
  }

  CoordinatorPool pool_;
};

void SimulatedJob::Program::wake_at(TimePoint deadline) {
  wakes_in_a_row_ = deadline <= clock() ? wakes_in_a_row_ + 1 : 0;
  Referee::require(wakes_in_a_row_ < 100'000, "a deadline that has passed comes again and again");
  if (deadline >= wake_) return;  // The earlier call will come back here.
  wake_ = deadline;
  timeline_.at(machine.true_time_of(std::max(deadline, clock())), [this, deadline] {
    post([this, deadline] {
      if (wake_ != deadline) return;
      wake_ = kNever;
      advance();
    });
  });
}

SimulatedJob::Node::Node(SimulatedJob& job, Machine& its_machine, Participant::Settings settings,
                         std::uint16_t listener)
    : Program(job, its_machine),
      info(settings.member.node),
      participant(std::move(settings), clock()),
      listener_(listener) {}

void SimulatedJob::Node::receive(LinkId link, const Message& message) {
  if (const auto* end = std::get_if<End>(&message); end != nullptr && !told_to_leave) {
    job_.referee.told_verdict(participant.member().configurations(), end->verdict);
  }
  participant.receive(link, message, clock());
  pump();
}

void SimulatedJob::Node::closed(LinkId link, LinkEnd how) {
  if (how == LinkEnd::broken) job_.tell(*this, fmt::format("finds {} reset", link));
  participant.closed(link, how, clock());
  pump();
}

void SimulatedJob::Node::advance() {
  participant.advance(clock());
  pump();
}

void SimulatedJob::Node::pump() {
  const auto transmit = [this](Transmit outgoing) {
    if (auto* join = std::get_if<Join>(&outgoing.message)) {
      const bool may_succeed = job_.rules_.allows_successor() && job_.servers_.empty();
      join->node.own_address = machine.address;
      join->node.dialled_address = dialled_.at(outgoing.link);
      join->node.listen_port = may_succeed ? listener_ : 0;
      participant.roles().opened_listener(machine.address, join->node.listen_port, {});
      if (auto& listed = job_.listeners_[{machine.address, kEndpointPort}];
          may_succeed && &machine != &job_.machines_.front() && (listed == nullptr || !listed->listens)) {
        listed = this;
      }
    }
    job_.transmit(*this, outgoing);
  };
  for (participant.settle(clock()); !dead; participant.settle(clock())) {
    const auto actions = participant.take_actions();
    if (actions.empty()) break;
    for (const auto& action : actions) {
      std::visit(Overloaded{[&](const Call& outgoing) { call(outgoing); }, transmit,
                            [&](const Close& close) {
                              calls_.erase(close.link);
                              dialled_.erase(close.link);
                              job_.network.close(*this, close.link);
                            },
                            [&](const Member::Action& own) { perform(own); },
                            [&](const Participant::Finished&) { job_.close_all(*this); }},
                 action);
    }
  }
  job_.referee.holds(info.identity, participant.member().configurations());
  wake_at(participant.next_deadline());
}

void SimulatedJob::Node::call(const Call& call) {
  const auto* contact = std::get_if<Contact>(&call.to);
  const auto listed = [&] {
    const auto index = std::min(std::get<std::size_t>(call.to), job_.machines_.size() - 1);
    return std::next(job_.machines_.begin(), static_cast<long>(index))->address;
  };
  const PortState listener =
      contact != nullptr ? PortState{contact->address, contact->port} : PortState{listed(), kEndpointPort};
  const auto later = [this, link = call.link](Duration delay, Task task) {
    timeline_.after(delay, [this, link, task = std::move(task)] {
      post([this, link, task] {
        if (calls_.contains(link)) task();
      });
    });
  };
  const auto fail = [this, link = call.link](bool port_closed) {
    calls_.erase(link);
    participant.failed(link, port_closed ? "refused" : "silent", port_closed, clock());
    pump();
  };
  calls_.insert(call.link);
  later(job_.network.delay(), [this, call, listener, later, fail] {
    const Machine& there = *job_.by_address_.at(listener.first);
    Program*& owner = job_.listeners_[listener];
    const bool is_free = owner == nullptr || !owner->listens;
    const bool reached = there.is_up && job_.network.passes(machine, there) && job_.network.passes(there, machine);
    if (call.may_found && &there == &machine && job_.servers_.empty() && (is_free || owner == this)) {
      owner = this;
      participant.roles().opened_listener(machine.address, kEndpointPort, {});
      participant.founded(call.link, clock());
    } else if (job_.network.rejects(machine, there)) {
      return fail(true);
    } else if (!reached || (!is_free && owner->is_frozen() && !owner->dead)) {
      return later(kCallTimeout, [fail] { fail(false); });
    } else if (is_free || owner->dead) {
      return fail(is_free);
    } else {
      job_.network.connect(*this, call.link, *owner);
      dialled_[call.link] = listener.first;
      participant.answered(call.link, listener.first, listener.second, clock());
    }
    calls_.erase(call.link);
    pump();
  });
}

void SimulatedJob::Node::perform(const Member::Action& action) {
  std::visit(Overloaded{
                 [&](const OpenStore& open) { participant.member().send(StoreOpened{open.attempt, ++job_.stores_}); },
                 [&](const Member::Launch& start) { launch(start); },
                 [&](const Member::Lease& lease) { renew(lease.until); },
                 [&](const Stop&) {
                   Referee::require(!paused || suspensions_ > 0 || clock() < lease_end_,
                                    "paused workers were given time to save");
                   if (!slow_to_stop) end_workers_soon(&Outcome::stopped, job_.habits.longest_stop);
                 },
                 [&](const Member::KillWorkers&) { end_workers_soon(&Outcome::killed, job_.habits.longest_kill); },
                 [&](const AttemptOver& over) { job_.referee.attempt_over(info.identity, over); },
                 [&](const Notice& notice) {
                   notices.emplace_back(timeline_.now(), notice.text);
                   job_.tell(*this, notice.text);
                 },
                 [&](const End& end) {
                   Referee::require(!running, "a launcher ended before its workers");
                   verdict = end.verdict;
                   listens = false;
                   job_.tell(*this, fmt::format("ends with {} {}", end.verdict.exit_status, end.verdict.reason));
                 },
                 [](const auto&) {},
             },
             action);
}

void SimulatedJob::Node::launch(const Member::Launch& launch) {
  Referee::require(!running, "workers were started twice");
  running = launch.assignment;
  job_.tell(*this, fmt::format("starts attempt {} as node {} of {}", running->attempt, running->node_rank,
                               running->node_count));
  job_.referee.started(info, participant.member().configurations(), *running);
  ++launches;
  dying_ = false;
  paused = false;
  work_left_ = job_.habits.work ? job_.habits.work() : Duration::zero();
  work();
  renew(launch.lease.until);
}

void SimulatedJob::Node::work() {
  works_since_ = timeline_.now();
  ++stretches_;
  if (!job_.habits.work) return;
  timeline_.after(work_left_, [this, stretch = stretches_] {
    if (running && stretch == stretches_ && !dying_ && !paused) end_workers({.finished = {running->first_rank}});
  });
}

/// The keeper's part, which goes on while the launcher is frozen.
void SimulatedJob::Node::renew(TimePoint lease_end) {
  lease_end_ = lease_end;
  resume();
  if (lease_end == kNever) return;
  timeline_.at(machine.true_time_of(lease_end), [this, lease_end, launch = launches] {
    if (!running || launch != launches || lease_end != lease_end_) return;
    ++lease_pauses;
    pause();
  });
}

void SimulatedJob::Node::pause() {
  if (!running || paused) return;
  paused = true;
  work_left_ -= timeline_.now() - works_since_;
  job_.tell(*this, "pauses its workers");
  job_.referee.stopped(info.identity);
}

void SimulatedJob::Node::resume() {
  if (!running || !paused || suspensions_ > 0 || clock() >= lease_end_) return;
  paused = false;
  job_.tell(*this, "continues its workers");
  job_.referee.resumed(info.identity);
  work();
}

void SimulatedJob::Node::suspend(Duration length) {
  ++suspensions_;
  freeze();
  pause();
  timeline_.after(length, [this] {
    --suspensions_;
    resume();
    thaw();
  });
}

void SimulatedJob::Node::end_workers_soon(std::vector<int> Outcome::* fate, Duration longest) {
  dying_ = true;
  timeline_.after(timeline_.up_to(longest), [this, fate, launch = launches] {
    if (!running || launch != launches) return;
    Outcome outcome;
    outcome.*fate = {running->first_rank};
    end_workers(std::move(outcome));
  });
}

void SimulatedJob::Node::end_workers(Outcome outcome) {
  job_.tell(*this, "has no workers left");
  job_.referee.stopped(info.identity);
  if (!outcome.finished.empty()) finished_groups.insert(running->store_port);
  running.reset();
  paused = false;
  if (dead && machine.is_up) job_.close_all(*this);
  post([this, outcome = std::move(outcome)] {
    participant.member().workers_ended(outcome, clock());
    pump();
  });
}

Machine& SimulatedJob::machine(const std::string& name) {
  Machine*& known = by_name_[name];
  if (known != nullptr) return *known;
  const auto number = machines_.size();
  const double drift = habits.clock_drift * (static_cast<double>(timeline.below(3)) - 1);
  known = &machines_.emplace_back(
      Machine{name, fmt::format("10.0.{}.{}", number / 256, number % 256), 1 + drift, 1h + timeline.up_to(1000h)});
  by_address_[known->address] = known;
  return *known;
}

SimulatedJob::Node& SimulatedJob::add(const std::string& name, NodeInfo info) {
  info.name = name;
  info.identity = fmt::format("{}#{}", name, nodes_.size());
  const auto listener = static_cast<std::uint16_t>(nodes_.size() + 1);
  Node& node = nodes_.emplace_back(
      *this, machine(name),
      Participant::Settings{
          .member = {.rules = rules_, .node = info, .exit_barrier_timeout = habits.exit_barrier_timeout},
          .endpoints = {habits.listed_machines, "head"}},
      listener);
  listeners_[{node.machine.address, listener}] = &node;
  tell(node, "is started");
  node.pump();
  run_for();
  return node;
}

SimulatedJob::Program& SimulatedJob::serve(const std::string& name) {
  Program& server = *servers_.emplace_back(std::make_unique<Server>(*this, machine(name)));
  listeners_[{server.machine.address, kEndpointPort}] = &server;
  tell(server, "serves");
  return server;
}

void SimulatedJob::fail(Node& node, WorkerFailure failure) {
  failure.rank = node.running->first_rank;
  node.post([&node, failure] { node.participant.member().worker_failed(failure.blames_peer, node.clock()); });
  node.end_workers({.first_failure = failure, .failed = {failure.rank}});
  run_for();
}

void SimulatedJob::finish(Node& node) {
  node.end_workers({.finished = {node.running->first_rank}});
  run_for();
}

void SimulatedJob::kill(Program& program) {
  if (program.dead) return;
  program.dead = true;
  tell(program, "is killed");
  auto* node = dynamic_cast<Node*>(&program);
  const auto held = node != nullptr ? node->participant.roles().member_links(kHeldLinks) : std::vector<LinkId>();
  for (const LinkId link : network.links_of(program)) {
    if (std::ranges::count(held, link) != 0) continue;
    if (habits.dies_untidily && timeline.one_in(2)) network.reset(program, link);
    network.close(program, link);
  }
  if (node != nullptr && node->running) {
    node->end_workers_soon(&Outcome::killed, habits.longest_kill);
  } else {
    close_all(program);
  }
  run_for();
}

void SimulatedJob::power_off(Machine& machine, Duration until_reboot) {
  if (!machine.is_up) return;
  machine.is_up = false;
  std::vector<Program*> lost;
  lost.reserve(servers_.size() + nodes_.size());
  for (const auto& server : servers_) lost.push_back(server.get());
  for (Node& node : nodes_) lost.push_back(&node);
  std::erase_if(lost, [&](const Program* program) { return &program->machine != &machine; });
  for (Program* program : lost) {
    tell(*program, "loses power");
    program->dead = true;
    if (auto* node = dynamic_cast<Node*>(program); node != nullptr && node->running) node->end_workers({});
  }
  timeline.after(until_reboot, [this, &machine, lost] {
    machine.is_up = true;
    for (Program* program : lost) {
      for (const LinkId link : network.links_of(*program)) network.reset(*program, link);
      close_all(*program);
    }
  });
}

void SimulatedJob::leave(Node& node, int signal) {
  node.told_to_leave = true;
  node.post([&node, signal] {
    node.participant.member().leave(signal, false, node.clock());
    node.pump();
  });
  run_for();
}

int SimulatedJob::cut_off(const std::vector<const Node*>& nodes) {
  std::set<const Machine*> inside;
  std::set<const Machine*> outside;
  for (const Node* node : nodes) inside.insert(&node->machine);
  for (const Machine& each : machines_) {
    if (!inside.contains(&each)) outside.insert(&each);
  }
  network.cut({inside, outside});
  return network.cut({outside, inside});
}

void SimulatedJob::transmit(Program& from, const Transmit& transmit) {
  if (trace) tell(from, fmt::format("sends on {} {}", transmit.link, encode_frame(transmit.message).substr(8)));
  network.send(from, transmit.link, transmit.message);
}

void SimulatedJob::close_all(Program& program) {
  program.dead = true;
  program.listens = false;
  for (const LinkId link : network.links_of(program)) network.close(program, link);
}

void SimulatedJob::tell(const Program& who, const std::string& what) const {
  if (!trace) return;
  const auto* node = dynamic_cast<const Node*>(&who);
  trace(fmt::format("{:.9g} {} {}", to_seconds(now().time_since_epoch()),
                    node != nullptr ? node->info.identity : who.machine.name, what));
}

}  // namespace ddp::test
