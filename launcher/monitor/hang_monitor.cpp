#include "launcher/monitor/hang_monitor.hpp"

#include <algorithm>

#include "launcher/diagnosis/hang_policy.hpp"
#include "launcher/process/process_table.hpp"

namespace ddp::launcher {

constexpr Duration kTimeToExit = 1s;  // So that an ordinary failure raises no alert.
constexpr Duration kScanInterval = 10s;

class HangMonitor::Detector {
 public:
  explicit Detector(AttemptState& attempt) : attempt_(attempt) {
    timer_.at(policy_.next_check(), [this] { check(); });
  }

  void alert() { policy_.alert(); }

 private:
  void check() {
    NodeSampler& sampler = attempt_.sampler;
    sampler.read_step_clocks();
    HangPolicy::Signs signs{.last_progress = sampler.progressed_at(), .last_step = sampler.stepped_at()};
    for (const auto& rank : sampler.ranks()) {
      signs.last_output = std::max(signs.last_output, rank.wrote_at().value_or(TimePoint()));
      if (const auto since = rank.waiting_since()) signs.awaited_since.push_back(*since);
    }
    if (const auto store = attempt_.sampler.store()) {
      if (std::cmp_less(store->clients, attempt_.assignment.world_size) && store->first_client_at)
        signs.awaited_since.push_back(*store->first_client_at);
      for (const auto& wait : store->waits) signs.awaited_since.push_back(wait.since);
    }
    if (policy_.check(signs, Clock::now()) && !looking_) look(Depth::pulse);
    if (policy_.take_recovery()) attempt_.peers.send(PeerChannel::To::all, HangCleared{});
    timer_.at(policy_.next_check(), [this] { check(); });
  }

  void look(Depth depth) {
    looking_ = true;
    attempt_.job_poll.take(depth, lifetime_.guard([this, depth](const JobView& job) { judge(job, depth); }));
  }

  /// A concern must hold in a second, deeper look before anything is said.
  void judge(const JobView& job, Depth depth) {
    looking_ = false;
    const auto concern = policy_.judge(job, Clock::now());
    if (!concern) return;
    if (depth != Depth::full) return look(Depth::full);
    policy_.reported(*concern, job, Clock::now());
    if (concern->fatal) timer_.cancel();
    announce(explain_hang(job, *concern), job);
  }

  void announce(const HangReport& report, const JobView& job) {
    attempt_.peers.send(PeerChannel::To::all, report);
    if (const auto file = context_.logs.open(fmt::format("attempt_{}/stacks.txt", attempt_.assignment.attempt)))
      context_.outputs.files().write(file, fmt::format("{}\n{}\n", report.headline, stacks_text(job)));
    const RankView* suspect = most_suspect_rank(job);
    if (!report.fatal || suspect == nullptr) return;
    const bool shows_error = suspect->state == RankState::raised && !suspect->error.empty();
    const auto node = std::ranges::find_if(job.nodes, [&](const NodeView& each) {
      return !each.ranks.empty() && each.ranks.front().rank <= suspect->rank && suspect->rank <= each.ranks.back().rank;
    });
    attempt_.abort(*suspect, node->node_rank,
                   {.status = {.code = kExitHung},
                    .charge = suspect->state == RankState::exited ? "exited while others waited for it" : "hung",
                    .error = shows_error ? suspect->error : join(report.places, "\n"),
                    .error_source = shows_error ? "Its last stderr" : "Where the ranks were",
                    .findings = report.findings});
  }

  AttemptState& attempt_;
  const Context& context_ = attempt_.context;
  HangPolicy policy_{context_.spec.hang, attempt_.assignment.node_count, Clock::now()};
  io::Timer timer_{context_.loop};
  bool looking_ = false;
  io::Lifetime lifetime_;
};

HangMonitor::HangMonitor(AttemptState& attempt) : attempt_(attempt) {
  if (!context_.spec.program.is_python()) scan_for_stopped_processes();
  start_detector();
}

HangMonitor::~HangMonitor() = default;

void HangMonitor::start_detector() {
  if (attempt_.assignment.node_rank == 0 && !attempt_.stopping) detector_ = std::make_unique<Detector>(attempt_);
}

void HangMonitor::stop() {
  attempt_.stopping = true;
  detector_.reset();
  alert_timer_.cancel();
}

void HangMonitor::receive(const Alert&) {
  if (detector_) detector_->alert();
}

void HangMonitor::receive(const HangReport& report) {
  headline_ = report.headline;
  context_.reporter.report(HangFound{attempt_.assignment.attempt, report, is_echo()});
}

void HangMonitor::receive(const HangCleared&) {
  headline_.clear();
  context_.reporter.report(HangOver{attempt_.assignment.attempt, is_echo()});
}

void HangMonitor::set_paused(bool paused) {
  if (paused == attempt_.paused) return;
  attempt_.paused = paused;
  detector_.reset();
  if (paused) return;
  if (attempt_.assignment.node_rank == 0 && !headline_.empty())
    attempt_.peers.send(PeerChannel::To::all, HangCleared{});
  start_detector();
}

void HangMonitor::suspect() {
  if (attempt_.stopping || attempt_.paused || alert_pending_) return;
  alert_pending_ = true;
  alert_timer_.after(kTimeToExit, [this] {
    alert_pending_ = false;
    attempt_.peers.send(PeerChannel::To::first_node, Alert{});
  });
}

/// The keeper hears when its own child is stopped, but not of a program behind a wrapper.
void HangMonitor::scan_for_stopped_processes() {
  const auto limit = context_.spec.hang.shortest();
  if (!limit) return;
  scan_timer_.after(std::clamp(*limit / 2, kTimeToExit, kScanInterval), [this] {
    const auto any_stopped = [keeper = context_.keeper.pid()] {
      return std::ranges::count(ProcessTree::below(keeper).processes(), 'T', &ProcessInfo::state) != 0;
    };
    scan_.run(any_stopped, kScanInterval, [this](std::optional<bool> found) {
      if (found.value_or(false)) suspect();
      if (!attempt_.stopping) scan_for_stopped_processes();
    });
  });
}

}  // namespace ddp::launcher
