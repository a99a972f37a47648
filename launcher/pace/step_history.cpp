#include "launcher/pace/step_history.hpp"

#include <algorithm>

namespace ddp::launcher {

constexpr std::size_t kMostReportedSteps = 512;
constexpr std::size_t kRecentSteps = 40;
constexpr std::size_t kMostStepsAheadOfGpu = 64;
constexpr std::size_t kMostStepsAtOnce = 256;

void StepHistory::clocked(const StepSample& clock) {
  if (clock.latest.empty()) return;
  has_clock_ = true;
  steps_.assign(clock.latest.begin(), clock.latest.end());
  is_cut_ = steps_.front().number > 1;
}

void StepHistory::reported(std::int64_t step, TimePoint now) {
  if (has_clock_) return;
  steps_.push_back({.number = step, .at = now});
  if (steps_.size() <= kMostReportedSteps) return;
  steps_.pop_front();
  is_cut_ = true;
}

std::optional<StepHistory::Shares> StepHistory::recent_shares() const {
  Duration all{};
  Duration waited{};
  Duration loading{};
  std::size_t measured = 0;
  for (auto end = steps_.size(); end > 1 && measured < kRecentSteps; --end) {
    const auto& step = steps_[end - 1];
    if (!step.waited) continue;
    ++measured;
    all += step.at - steps_[end - 2].at;
    waited += *step.waited;
    loading += step.loading;
  }
  if (all < 1ms) return std::nullopt;
  return Shares{std::min(to_seconds(waited) / to_seconds(all), 1.0),
                std::min(to_seconds(loading) / to_seconds(all), 1.0)};
}

RankSteps StepHistory::take_new(TimePoint now) {
  auto end = steps_.size();
  while (end > 0 && !steps_[end - 1].waited) --end;
  if (end == 0 || steps_.size() - end > kMostStepsAheadOfGpu) end = steps_.size();
  RankSteps news;
  for (auto index = std::max(end, kMostStepsAtOnce + 1) - kMostStepsAtOnce; index < end; ++index) {
    const auto& step = steps_[index];
    const auto& before = steps_[index - 1];
    if (step.at <= taken_until_ || step.number <= before.number) continue;
    const double count = static_cast<double>(step.number) - static_cast<double>(before.number);
    news.steps.push_back({step.number, to_seconds(step.at - before.at) / count,
                          step.waited ? std::optional(to_seconds(*step.waited)) : std::nullopt,
                          to_seconds(step.loading)});
    news.age = to_seconds(now - step.at);
    taken_until_ = step.at;
  }
  return news;
}

}  // namespace ddp::launcher
