#include "launcher/monitor/failure_analyzer.hpp"

#include <algorithm>

#include "base/net/tcp_table.hpp"
#include "launcher/diagnosis/disks.hpp"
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
  const auto one_done = io::after_calls(2, std::move(done));
  evidence_.run(free_shared_memory, kKernelTimeout, [this, one_done](std::optional<std::uint64_t> free) {
    if (!shm_free_at_failure_) shm_free_at_failure_ = free;
    one_done();
  });
  failure_poll_.explain(worker.stderr_tail().excerpt(), worker.rank(), one_done);
}

void FailureAnalyzer::explain(Outcome outcome, bool may_restart, std::function<void(Outcome)> done) {
  if (outcome.success()) {
    note_if_nothing_ran();
    note_final_tracebacks();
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
    std::string full_disks;
  };
  const auto look = [at_start = memory_at_start_, port = busy_port(*outcome.first_failure),
                     asks_disks = may_be_full_disk(*outcome.first_failure)] {
    // The kernel counts a kill before the victim's parent hears of it, so later evidence is as good for that.
    Seen seen{.memory = memory_evidence_since(at_start ? *at_start : read_memory_evidence())};
    if (port) seen.port_holder = net::port_holder(*port);
    if (asks_disks) seen.full_disks = describe_full_disks();
    return seen;
  };
  auto diagnose_with = [this, outcome = std::move(outcome), gpus = std::move(gpus),
                        done = std::move(done)](const std::optional<Seen>& answer) mutable {
    auto [memory, port_holder, full_disks] = answer.value_or(Seen());
    memory.shm_free = shm_free_at_failure_.value_or(memory.shm_free);
    auto& failure = *outcome.first_failure;
    const auto index = static_cast<std::size_t>(failure.rank - attempt_.assignment.first_rank);
    const RankTracker& rank = attempt_.sampler.ranks().at(index);
    const auto& poll = failure_poll_.result();
    failure.findings =
        diagnose({failure, context_.spec, context_.plan, context_.plan.slots.at(index).gpu, context_.environment,
                  poll ? std::optional(poll->finding) : std::nullopt, memory, std::move(gpus), port_holder,
                  rank.stderr_tail().text(), rank.python_end(), full_disks});
    blame_latecomer(failure);
    if (context_.spec.rules.max_nodes == 1 && !gpus_.lost().empty()) failure.final_because = gpus_.lost();
    done(std::move(outcome));
  };
  evidence_.run(look, kKernelTimeout, std::move(diagnose_with));
}

/// The status stays that of the rank that gave up, which is what job scripts expect.
void FailureAnalyzer::blame_latecomer(protocol::WorkerFailure& failure) const {
  const auto& poll = failure_poll_.result();
  if (!poll || !poll->culprit || failure.findings.empty() || failure.findings.front().rule != poll->finding.rule)
    return;
  failure.error_source = fmt::format("From rank {}, which waited for it", failure.rank);
  failure.charge = "never arrived at a collective";
  name_rank(*poll->culprit, failure);
}

void FailureAnalyzer::note_final_tracebacks() {
  std::vector<int> ranks;
  std::string exception;
  for (const auto& rank : attempt_.sampler.ranks()) {
    if (!rank.ended_on_error()) continue;
    // The first to fail is the one whose error is not about a peer.
    const bool leads = exception.empty() || (blames_peer(exception) && !blames_peer(rank.stderr_tail().excerpt()));
    if (leads) exception = rank.stderr_tail().last_exception();
    ranks.insert(leads ? ranks.begin() : ranks.end(), rank.rank());
  }
  if (!ranks.empty()) context_.reporter.report(ended_on_error(ranks, exception));
}

void FailureAnalyzer::note_if_nothing_ran() {
  const auto store = attempt_.sampler.store();
  const auto lasted = Clock::now() - started_;
  if (context_.spec.program.is_python() && store && !store->first_client_at && lasted < kAtOnce &&
      std::ranges::none_of(
          attempt_.sampler.ranks(), [](const auto& rank) { return rank.wrote_at() || rank.stepped_at(); })) {
    context_.reporter.report(did_nothing(context_.spec.program, lasted));
  }
}

}  // namespace ddp::launcher
