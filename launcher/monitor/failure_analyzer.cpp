#include "launcher/monitor/failure_analyzer.hpp"

#include <algorithm>

#include "base/net/tcp_table.hpp"
#include "launcher/diagnosis/failure_rules.hpp"

namespace ddp::launcher {

using protocol::Outcome;

constexpr Duration kKernelTimeout = 3s;
constexpr Duration kAtOnce = 20s;  // Enough to import PyTorch.

void FailureAnalyzer::take_baseline(io::Callback done) {
  evidence_.run(read_memory_evidence, kKernelTimeout, [this, done = std::move(done)](const auto& memory) {
    memory_at_start_ = memory;
    done();
  });
}

void FailureAnalyzer::worker_failed(const RankTracker& worker, io::Callback done) {
  const auto timeout = parse_timeout(worker.stderr_tail().excerpt());
  const auto one_done = io::after_calls(timeout ? 2 : 1, std::move(done));
  evidence_.run(free_shared_memory, kKernelTimeout, [this, one_done](std::optional<std::uint64_t> free) {
    if (!shm_free_at_failure_) shm_free_at_failure_ = free;
    one_done();
  });
  if (timeout) timeout_poll_.explain(*timeout, worker.rank(), one_done);
}

void FailureAnalyzer::explain(Outcome outcome, bool may_restart, std::function<void(Outcome)> done) {
  if (outcome.success()) {
    note_if_nothing_ran();
    return done(std::move(outcome));
  }
  const auto finish = [began = Clock::now(), done = std::move(done)](Outcome explained) {
    if (explained.first_failure) explained.first_failure->age += Clock::now() - began;
    done(std::move(explained));
  };
  for (const auto& rank : attempt_.sampler.ranks()) gpus_.note_process(rank.pid());
  gpus_.collect(may_restart, [this, outcome = std::move(outcome), finish](GpuEvidence gpus) {
    if (!outcome.first_failure || outcome.first_failure->pid == 0) return finish(outcome);
    add_findings(outcome, std::move(gpus), finish);
  });
}

void FailureAnalyzer::add_findings(Outcome outcome, GpuEvidence gpus, std::function<void(Outcome)> done) {
  struct Seen {
    MemoryEvidence memory;
    std::string port_holder = "another process";
  };
  const auto look = [at_start = memory_at_start_, port = busy_port(*outcome.first_failure)] {
    // The kernel counts a kill before the victim's parent hears of it, so later evidence is as good for that.
    Seen seen{.memory = memory_evidence_since(at_start ? *at_start : read_memory_evidence())};
    if (port) seen.port_holder = net::port_holder(*port);
    return seen;
  };
  auto diagnose_with = [this, outcome = std::move(outcome), gpus = std::move(gpus),
                        done = std::move(done)](const std::optional<Seen>& answer) mutable {
    auto [memory, port_holder] = answer.value_or(Seen());
    memory.shm_free = shm_free_at_failure_.value_or(memory.shm_free);
    auto& failure = *outcome.first_failure;
    const auto index = static_cast<std::size_t>(failure.rank - attempt_.assignment.first_rank);
    failure.findings = diagnose({failure, context_.spec, context_.plan, context_.plan.slots.at(index).gpu,
                                 context_.environment, timeout_poll_.finding(), memory, std::move(gpus), port_holder,
                                 attempt_.sampler.ranks().at(index).stderr_tail().text()});
    if (context_.spec.rules.max_nodes == 1 && !gpus_.lost().empty()) failure.final_because = gpus_.lost();
    done(std::move(outcome));
  };
  evidence_.run(look, kKernelTimeout, std::move(diagnose_with));
}

void FailureAnalyzer::note_if_nothing_ran() {
  const auto store = attempt_.sampler.store();
  const auto lasted = Clock::now() - started_;
  if (context_.spec.program.is_python() && store && !store->first_client_at && lasted < kAtOnce &&
      std::ranges::none_of(attempt_.sampler.ranks(), &RankTracker::has_written)) {
    context_.reporter.report(did_nothing(context_.spec.program, lasted));
  }
}

}  // namespace ddp::launcher
