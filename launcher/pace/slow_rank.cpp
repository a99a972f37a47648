#include "launcher/pace/slow_rank.hpp"

#include <algorithm>
#include <set>

#include "gpu/discovery/inventory.hpp"
#include "launcher/metrics/statistics.hpp"

namespace ddp::launcher {
namespace {

struct Cause {
  std::string what;
  std::string remedy;
  bool lies_in_rank = true;
  bool is_vague = false;
};

class Comparison {
 public:
  Comparison(const Lag& lag, const Profile& profile) : lag_(lag), profile_(profile) {
    for (const auto& [number, rank] : profile.ranks()) (is_slow(number) ? slow_ : others_).push_back(&rank);
  }

  std::string who() const {
    std::set<std::string> hosts;
    for (const auto* rank : slow_) hosts.insert(rank->host);
    if (hosts.size() != 1) return name_ranks(lag_.ranks);
    const bool is_whole_node = std::ranges::count(others_, *hosts.begin(), &Profile::Rank::host) == 0;
    return is_whole_node && slow_.size() > 1 ? fmt::format("node {} ({})", *hosts.begin(), name_ranks(lag_.ranks))
                                             : fmt::format("{} ({})", name_ranks(lag_.ranks), *hosts.begin());
  }

  Cause cause() const {
    if (slow_.empty() || others_.empty()) return unknown();
    // A busy GPU is often at its power limit, so that comes last. Any other throttling also moves where Python waits.
    const auto throttled = throttled_gpu();
    if (throttled && slow_.front()->gpu_throttled != gpu::kPowerLimit) return *throttled;
    if (auto cpus = shared_cpus()) return *cpus;
    if (auto line = own_line()) return *line;
    return throttled.value_or(unknown());
  }

 private:
  using Group = std::vector<const Profile::Rank*>;

  bool is_slow(int rank) const { return std::ranges::binary_search(lag_.ranks, rank); }

  static double usual_share(const Group& group, double Profile::Rank::* seconds) {
    std::vector<double> shares;
    for (const auto* rank : group) shares.push_back(rank->*seconds / rank->seconds);
    return median(std::move(shares));
  }

  double extra_share(double Profile::Rank::* seconds) const {
    return usual_share(slow_, seconds) - usual_share(others_, seconds);
  }

  std::optional<Cause> throttled_gpu() const {
    const auto& why = slow_.front()->gpu_throttled;
    if (why.empty() || 2 * std::ranges::count(others_, why, &Profile::Rank::gpu_throttled) > std::ssize(others_))
      return std::nullopt;
    return Cause{fmt::format("its GPU is throttled by {}", why),
                 "see `nvidia-smi -q -d PERFORMANCE` on that node, and have its cooling and power checked"};
  }

  /// A rank that computes more also waits for a CPU more.
  std::optional<Cause> shared_cpus() const {
    const double queued = extra_share(&Profile::Rank::cpu_queued);
    if (queued < lag_.share() / 3 || extra_share(&Profile::Rank::on_cpu) > queued / 2) return std::nullopt;
    const auto& first = *slow_.front();
    const bool is_bound = std::ranges::any_of(
        others_, [&](const Profile::Rank* other) { return other->host == first.host && other->cpus != first.cpus; });
    return Cause{fmt::format("its CPUs ({}) are shared, and it waits for one {} of the time", first.cpus,
                             format_share(usual_share(slow_, &Profile::Rank::cpu_queued))),
                 "see what else runs there with `top`, or give the rank more CPUs", is_bound};
  }

  std::optional<Cause> own_line() const {
    std::string longest;
    double most = 0;
    for (const auto& [line, by_rank] : profile_.shares(&Profile::Rank::lines)) {
      std::vector<double> slow;
      std::vector<double> others;
      for (const auto& [rank, share] : by_rank) (is_slow(rank) ? slow : others).push_back(share);
      const double extra = median(std::move(slow)) - median(std::move(others));
      if (is_wait_for_peers(line) || extra <= most) continue;
      longest = line;
      most = extra;
    }
    if (most < lag_.share() / 2) return std::nullopt;
    return Cause{fmt::format("it spends the difference at {}", longest),
                 "make that line take the same time on every rank; `ddplaunch status --profile 10` shows more"};
  }

  Cause unknown() const {
    const bool has_cpu = !slow_.empty() && usual_share(slow_, &Profile::Rank::cpu_queued) < lag_.share() / 3;
    return {"no one line accounts for it, so it may have more work, or a slower GPU or CPU",
            "compare the ranks' batches, and see `ddplaunch status --profile 10`", has_cpu, true};
  }

  const Lag& lag_;
  const Profile& profile_;
  Group slow_;
  Group others_;
};

}  // namespace

SlowRank explain_lag(const Lag& lag, const Profile& profile) {
  const Comparison comparison(lag, profile);
  const auto who = comparison.who();
  auto [what, remedy, lies_in_rank, is_vague] = comparison.cause();
  return {{"slow_rank",
           fmt::format("{} {} the others waiting, which costs {} of the job's time; {}", who,
                       who.starts_with("rank ") || who.starts_with("node ") ? "keeps" : "keep",
                       format_share(lag.share()), what),
           fmt::format("they waited for it in {} of the last {} steps, for about {} of each {}", lag.late_steps,
                       lag.steps, format_duration(from_seconds(lag.seconds)), format_duration(from_seconds(lag.step))),
           std::move(remedy)},
          lies_in_rank,
          is_vague};
}

}  // namespace ddp::launcher
