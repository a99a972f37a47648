#include "launcher/pace/pace.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/text.hpp"
#include "launcher/metrics/statistics.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kWindow = 40;
constexpr double kLeastLag = 0.08;  // Of a step.
// A large lag in slow steps needs fewer of them.
constexpr std::size_t kShortWindow = 12;
constexpr double kLargeLag = 0.3;
constexpr double kLeastShortWindowSeconds = 3;
constexpr double kLeastLagSeconds = 0.002;  // Less comes of a print, or of the order in which ranks are woken.
constexpr double kLeastLateSteps = 0.85;

constexpr std::size_t kMostOpenRounds = 1024;
constexpr std::size_t kMostPauses = 16;
constexpr double kLeastPauseSeconds = 0.02;
constexpr double kLeastPauseShare = 0.05;
constexpr double kLeastLoadingShare = 0.2;
constexpr double kLeastUnevenShare = 0.1;
constexpr double kMostly = 0.8;

double least_among(const std::vector<double>& values, const std::vector<int>& ranks) {
  return std::ranges::min(ranks |
                          std::views::transform([&](int rank) { return values[static_cast<std::size_t>(rank)]; }));
}

int last_to_arrive(const std::vector<double>& waited) {
  return static_cast<int>(std::ranges::min_element(waited) - waited.begin());
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

}  // namespace

void Pace::add(const RankSteps& news) {
  const auto rank = static_cast<std::size_t>(news.rank);
  for (const auto& step : news.steps) {
    if (!step.waited || rank >= world_size_) continue;
    Round& round = open_[step.number];
    round.waited.resize(world_size_);
    round.loading.resize(world_size_);
    round.waited[rank] = *step.waited;
    round.loading[rank] = step.loading;
    round.seconds += step.seconds / static_cast<double>(world_size_);
    ++round.ranks;
    if (round.ranks == world_size_) {
      // There may have been more pauses in the steps that were not timed.
      if (last_step_ < step.number && last_step_ + 1 != step.number) pauses_.clear();
      last_step_ = step.number;
      complete(std::move(round));
      open_.erase(open_.begin(), open_.upper_bound(step.number));
    }
    if (open_.size() > kMostOpenRounds) open_.erase(open_.begin());
  }
}

void Pace::complete(Round round) {
  ++round_count_;
  elapsed_ += round.seconds;
  if (world_size_ > 1 && !latest_.empty()) {
    auto two_least = round.waited;
    std::ranges::partial_sort(two_least, two_least.begin() + 2);
    const double lead = two_least[1] - two_least[0];
    if (lead >= std::max(usual_step(kWindow) / 2, kLeastPauseSeconds))
      pauses_.push_back({last_to_arrive(round.waited), lead, round_count_, elapsed_});
    if (pauses_.size() > kMostPauses) pauses_.pop_front();
  }
  latest_.push_front(std::move(round));
  if (latest_.size() > kWindow) latest_.pop_back();
}

/// The mean, since a CPU that runs ahead of its GPU takes its steps in bursts.
double Pace::usual_step(std::size_t rounds) const {
  std::vector<double> seconds;
  for (std::size_t index = 0; index < std::min(rounds, latest_.size()); ++index)
    seconds.push_back(latest_[index].seconds);
  return std::max(mean(seconds), 1e-6);
}

std::optional<Lag> Pace::lag() const {
  if (auto found = lag_in(kWindow); found && found->share() >= kLeastLag) return found;
  auto found = lag_in(kShortWindow);
  const bool is_plain = found && found->share() >= kLargeLag && found->late_steps == found->steps &&
                        found->step * found->steps >= kLeastShortWindowSeconds;
  return is_plain ? found : std::nullopt;
}

/// The waits are medians, so that a save now and then is no lag.
std::optional<Lag> Pace::lag_in(std::size_t rounds) const {
  if (latest_.size() < rounds) return std::nullopt;
  const auto window = std::ranges::subrange(latest_.begin(), latest_.begin() + static_cast<std::ptrdiff_t>(rounds));
  std::map<int, double> usual_waits;
  for (std::size_t rank = 0; rank < world_size_; ++rank) {
    std::vector<double> waits;
    for (const Round& round : window) waits.push_back(round.waited[rank]);
    usual_waits[static_cast<int>(rank)] = median(std::move(waits));
  }
  const auto split = split_at_widest_gap(usual_waits, world_size_ / 2);
  if (split.high.empty()) return std::nullopt;

  std::vector<double> leads;
  for (const Round& round : window)
    leads.push_back(least_among(round.waited, split.high) - least_among(round.waited, split.low));
  Lag lag{.ranks = split.low, .step = usual_step(rounds), .steps = static_cast<int>(rounds)};
  lag.seconds = std::min(median(leads), lag.step);
  lag.late_steps = static_cast<int>(std::ranges::count_if(leads, [&](double lead) { return lead > lag.seconds / 4; }));
  if (lag.seconds < kLeastLagSeconds || lag.late_steps < kLeastLateSteps * lag.steps) return std::nullopt;
  return lag;
}

std::optional<protocol::Finding> Pace::pattern() const {
  if (latest_.size() < kWindow) return std::nullopt;
  if (auto finding = periodic_pause()) return finding;
  if (auto finding = slow_loaders()) return finding;
  return uneven_steps();
}

std::optional<protocol::Finding> Pace::periodic_pause() const {
  if (pauses_.empty()) return std::nullopt;
  const int rank = std::ranges::max_element(pauses_, {}, &Pause::seconds)->rank;
  std::vector<Pause> own;
  double all_seconds = 0;
  double own_seconds = 0;
  for (const Pause& pause : pauses_) {
    all_seconds += pause.seconds;
    if (pause.rank != rank) continue;
    own.push_back(pause);
    own_seconds += pause.seconds;
  }
  if (own.size() < 2 || own_seconds < kMostly * all_seconds) return std::nullopt;
  const auto spacing = (own.back().round - own.front().round) / (std::ssize(own) - 1);
  const double share = (own_seconds - own.front().seconds) / (own.back().elapsed - own.front().elapsed);
  if (spacing < 2 || round_count_ - own.back().round > 2 * spacing || !(share >= kLeastPauseShare)) return std::nullopt;
  return protocol::Finding{
      "periodic_pause",
      fmt::format("rank {} holds the others up about every {} steps, which costs {} of the job's time", rank, spacing,
                  format_share(share)),
      fmt::format("they waited {} for it each time, and not in the steps between",
                  format_duration(from_seconds(own_seconds / static_cast<double>(own.size())))),
      "if that is saving or evaluation, do it less often, in the background, or on all ranks", true};
}

std::optional<protocol::Finding> Pace::slow_loaders() const {
  std::vector<double> loading(world_size_);
  double seconds = 0;
  for (const Round& round : latest_) {
    std::ranges::transform(loading, round.loading, loading.begin(), std::plus());
    seconds += round.seconds;
  }
  const double least = std::min(std::ranges::min(loading), seconds);
  if (least < kLeastLoadingShare * seconds || least < kLeastLagSeconds * kWindow) return std::nullopt;
  return protocol::Finding{
      "slow_loaders",
      fmt::format("every rank waits for its DataLoader, for {} of the time", format_share(least / seconds)),
      fmt::format("each spent at least that much of the last {} steps fetching batches", kWindow),
      "raise num_workers, give the job more CPUs, or prepare the data beforehand"};
}

std::optional<protocol::Finding> Pace::uneven_steps() const {
  std::vector<double> idle;
  std::vector<int> times_last(world_size_);
  for (const Round& round : latest_) {
    idle.push_back(mean(round.waited) - std::ranges::min(round.waited));
    ++times_last[static_cast<std::size_t>(last_to_arrive(round.waited))];
  }
  const double usual_idle = median(std::move(idle));
  const double share = std::min(usual_idle / usual_step(kWindow), 1.0);
  const int most = std::ranges::max(times_last);
  if (share < kLeastUnevenShare || usual_idle < kLeastLagSeconds || most > kMostly * kWindow) return std::nullopt;
  return protocol::Finding{
      "uneven_steps",
      fmt::format("a different rank is last from step to step, which costs {} of the job's time", format_share(share)),
      fmt::format("no rank was last in more than {} of {} steps", most, kWindow),
      "even out the batches, such as by sorting or packing sequences, and check that the CPUs are not overloaded",
      true};
}

}  // namespace ddp::launcher
