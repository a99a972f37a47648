#include "launcher/monitor/pace_monitor.hpp"

namespace ddp::launcher {

constexpr Duration kLastingLag = 20s;
constexpr int kLeastProfiledSteps = 3;
constexpr double kLongestProfileSeconds = 60;
constexpr int kMostFruitlessLooks = 3;
constexpr std::size_t kMostExplained = 16;
constexpr std::int64_t kLastingPatternSteps = 20;

void PaceMonitor::receive(const StepBatch& batch) {
  const auto rounds = pace_.rounds();
  for (const auto& news : batch.ranks) {
    if (news.rank < 0 || news.rank >= attempt_.assignment.world_size) continue;
    const bool is_ours = news.rank < context_.plan.workers();
    if (!is_ours) context_.record.add_steps(news);
    pace_.add(news);
  }
  if (pace_.rounds() != rounds && !attempt_.stopping) judge();
}

void PaceMonitor::judge() {
  const auto lag = pace_.lag();
  if (!lag) {
    suspicion_.reset();
    return note_pattern();
  }
  const auto now = Clock::now();
  if (!suspicion_ || suspicion_->ranks != lag->ranks) suspicion_ = Suspicion{lag->ranks, now, now};
  const bool is_open = !explained_.contains(lag->ranks) && explained_.size() < kMostExplained;
  if (is_open && now >= suspicion_->next_profile) take_profile();
}

void PaceMonitor::take_profile() {
  if (is_profiling_) return;
  is_profiling_ = true;
  attempt_.job_poll.take(Depth::profile, lifetime_.guard([this](const JobView& job) { on_profile(job); }));
}

void PaceMonitor::on_profile(const JobView& job) {
  is_profiling_ = false;
  const auto lag = pace_.lag();
  if (!suspicion_ || !lag || attempt_.stopping) return;
  Suspicion& suspicion = *suspicion_;
  const double before = suspicion.profile.seconds();
  suspicion.profile.add(job);
  const double seconds = suspicion.profile.seconds();
  if (seconds > before && seconds < std::min(kLeastProfiledSteps * lag->step, kLongestProfileSeconds))
    return take_profile();

  const auto [finding, lies_in_rank, is_vague] = explain_lag(*lag, suspicion.profile);
  ++suspicion.looks;
  if ((is_vague || !lies_in_rank) && suspicion.looks < kMostFruitlessLooks) return take_profile();
  if (!lies_in_rank && Clock::now() < suspicion.since + kLastingLag) {
    suspicion.next_profile = suspicion.since + kLastingLag;
    return;
  }
  explained_[lag->ranks] = finding;
  bool is_news = false;
  for (const int rank : lag->ranks) is_news |= context_.record.is_news(fmt::format("rank {}", rank));
  if (is_news) context_.reporter.report(finding);
}

void PaceMonitor::note_pattern() {
  const auto pattern = pace_.pattern();
  const auto rule = pattern ? pattern->rule : "";
  if (rule != pattern_rule_) pattern_since_ = pace_.rounds();
  pattern_rule_ = rule;
  if (pattern && pace_.rounds() - pattern_since_ >= kLastingPatternSteps && context_.record.is_news(rule))
    context_.reporter.report(PacePattern{*pattern});
}

void PaceMonitor::describe(NodeView& node) const {
  const auto explained = suspicion_ ? explained_.find(suspicion_->ranks) : explained_.end();
  if (explained != explained_.end()) node.slow_ranks = explained->first;
  node.pace = explained != explained_.end() ? explained->second : pace_.pattern();
}

}  // namespace ddp::launcher
