#include "launcher/monitor/step_monitor.hpp"

#include <algorithm>

namespace ddp::launcher {

constexpr int kStepsPerCheck = 8;
constexpr Duration kShortestCheck = 250ms;
constexpr Duration kCheckPerNode = 20ms;
constexpr Duration kLongestCheck = 10s;
constexpr Duration kShortestQuiet = 1s;
constexpr Duration kSlowRestart = 1500ms;
constexpr Duration kSuspension = 2s;  // A timer is not this late for any other reason.

StepMonitor::StepMonitor(AttemptState& attempt) : attempt_(attempt) {
  record_.ledger().attempt_started(Clock::now());
  attempt_.on_step = [this] { start(); };
}

void StepMonitor::start() {
  if (next_check_ || is_stopped_) return;
  next_check_ = Clock::now();
  suggest_preload();
  check();
}

void StepMonitor::suggest_preload() {
  const auto& spec = attempt_.context.spec;
  const auto took = Clock::now() - started_;
  const bool could_be_warm = spec.preload.empty() && spec.program.is_python_file;
  if (!could_be_warm || attempt_.assignment.restarts == 0 || attempt_.assignment.node_rank != 0 || took < kSlowRestart)
    return;
  if (!record_.is_news("preload")) return;
  attempt_.context.reporter.report(
      Notice::info("this restart took {} to reach its first step; with --preload auto, restarts skip Python's imports",
                   format_duration(took)));
}

void StepMonitor::stop() {
  if (is_stopped_) return;
  count_steps();
  send_steps();
  cancel();
}

void StepMonitor::cancel() {
  is_stopped_ = true;
  timer_.cancel();
  record_.ledger().workers_stopped(Clock::now());
}

void StepMonitor::check() {
  const bool was_suspended = next_check_ && Clock::now() - *next_check_ > kSuspension;
  count_steps(was_suspended);
  send_steps();
  const auto now = Clock::now();
  if (now >= record_.ledger().overdue_at()) look();
  next_check_ = now + interval(now);
  timer_.at(*next_check_, [this] { check(); });
}

Duration StepMonitor::interval(TimePoint now) const {
  const Ledger& ledger = record_.ledger();
  const auto shortest =
      std::min(std::max(kShortestCheck, attempt_.assignment.node_count * kCheckPerNode), kLongestCheck);
  const auto last_step = ledger.last_step();
  if (!last_step) return kLongestCheck;
  if (now >= ledger.overdue_at()) return std::clamp((now - *last_step) / 4, kShortestQuiet, kLongestCheck);
  const auto usual = kStepsPerCheck * ledger.usual_step().value_or((now - *last_step) / kStepsPerCheck);
  return std::clamp(std::min(usual, ledger.overdue_at() - now), shortest, kLongestCheck);
}

void StepMonitor::look() {
  if (is_looking_) return;
  is_looking_ = true;
  attempt_.sampler.look(Depth::pulse, lifetime_.guard([this](const NodeView& node) {
    is_looking_ = false;
    if (is_stopped_) return;
    count_steps();
    const bool is_at_work = from_seconds(node.quiet_for) < kShortestQuiet ||
                            std::ranges::any_of(node.ranks, &RankView::working) ||
                            std::ranges::any_of(attempt_.sampler.ranks(), &RankTracker::hides_steps);
    record_.ledger().looked(is_at_work && !attempt_.paused, Clock::now());
  }));
}

/// Those of the rank that has stepped last, since others may have finished.
void StepMonitor::count_steps(bool was_suspended) {
  attempt_.sampler.read_step_clocks();
  const auto& ranks = attempt_.sampler.ranks();
  const auto latest = std::ranges::max_element(ranks, {}, &RankTracker::stepped_at);
  if (latest == ranks.end()) return;
  const StepHistory& history = latest->history();
  for (bool skipped = history.is_cut(); const auto& step : history.steps()) {
    if (was_suspended && !skipped) record_.ledger().looked(false, step.at);
    record_.ledger().stepped(step.at, skipped);
    skipped = false;
  }
  // The script's own numbers count, also if only one rank reports them.
  const auto standing = [](const RankTracker& rank) { return std::pair(rank.reports_steps(), rank.step()); };
  if (const auto step = std::ranges::max_element(ranks, {}, standing)->step()) record_.set_step(*step);
}

void StepMonitor::send_steps() {
  StepBatch batch;
  for (RankTracker& rank : attempt_.sampler.ranks()) {
    auto news = rank.history().take_new(Clock::now());
    if (news.steps.empty()) continue;
    news.rank = rank.rank();
    news.host = attempt_.context.spec.node.name;
    record_.add_steps(news);
    batch.ranks.push_back(std::move(news));
  }
  if (!batch.ranks.empty()) attempt_.peers.send(PeerChannel::To::first_node, batch);
}

}  // namespace ddp::launcher
