#include "launcher/status/profile_report.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "launcher/metrics/statistics.hpp"

namespace ddp::launcher {
namespace {

using ByRank = std::map<int, double>;
using WeightedLines = std::multimap<double, std::string, std::greater<>>;

constexpr double kLeastDifference = 0.05;
constexpr double kLeastShownShare = 0.005;
constexpr std::size_t kMostDifferences = 6;
constexpr std::size_t kMostShownPlaces = 15;

double mean_share(const ByRank& shares, const std::vector<int>& ranks) {
  double sum = 0;
  for (const int rank : ranks) sum += shares.at(rank);
  return sum / static_cast<double>(ranks.size());
}

void add_difference(const std::string& subject, const ByRank& shares, WeightedLines& lines) {
  const auto [low, high, gap] = split_at_widest_gap(shares, shares.size());
  if (gap < kLeastDifference) return;
  // A wait is only the effect of another difference.
  lines.emplace(is_wait_for_peers(subject) ? gap - 1 : gap,
                fmt::format("  {}\n      {} on {}, against {} on {}\n", subject, format_share(mean_share(shares, high)),
                            name_ranks(high), format_share(mean_share(shares, low)), name_ranks(low)));
}

std::string first_lines(const WeightedLines& lines, std::size_t most) {
  std::string text;
  for (auto line = lines.begin(); line != lines.end() && most > 0; ++line, --most) text += line->second;
  return text;
}

std::string differences(const Profile& profile) {
  WeightedLines lines;
  for (const auto& [line, shares] : profile.shares(&Profile::Rank::lines)) add_difference(line, shares, lines);
  ByRank queued;
  std::map<std::string, std::vector<int>> throttled;
  for (const auto& [number, rank] : profile.ranks()) {
    queued[number] = rank.cpu_queued / rank.seconds;
    if (!rank.gpu_throttled.empty()) throttled[rank.gpu_throttled].push_back(number);
  }
  add_difference("ready to run, but without a CPU", queued, lines);
  for (const auto& [why, ranks] : throttled) {
    if (ranks.size() < profile.ranks().size())
      lines.emplace(1, fmt::format("  the GPU is throttled by {}\n      on {}\n", why, name_ranks(ranks)));
  }
  if (lines.empty()) return fmt::format("  nothing, by {} of the time or more\n", format_share(kLeastDifference));
  return first_lines(lines, kMostDifferences);
}

std::string places(const Profile& profile) {
  WeightedLines lines;
  for (const auto& [place, shares] : profile.shares(&Profile::Rank::places)) {
    double mean = 0;
    for (const auto& entry : shares) mean += entry.second / static_cast<double>(shares.size());
    if (mean >= kLeastShownShare) lines.emplace(mean, fmt::format("  {:>4}  {}\n", format_share(mean), place));
  }
  return first_lines(lines, kMostShownPlaces);
}

}  // namespace

std::string profile_text(const Profile& profile) {
  const auto count = std::ssize(profile.ranks());
  auto text = fmt::format("Sampled {} for {:.1f} s.\n", count_of(count, "rank"), profile.seconds());
  if (count > 1) text += fmt::format("\nWhat differs between ranks:\n{}", differences(profile));
  return printable(
      fmt::format("{}\nWhere the time goes{}:\n{}", text, count > 1 ? ", on average" : "", places(profile)));
}

std::string speedscope_file(const Profile& profile, const std::string& job) {
  using nlohmann::json;
  auto frames = json::array();
  for (const auto& frame : profile.frames())
    frames.push_back(
        {{"name", frame.line == 0 ? frame.function : frame.brief()}, {"file", frame.file}, {"line", frame.line}});
  auto profiles = json::array();
  for (const auto& [number, rank] : profile.ranks()) {
    auto samples = json::array();
    auto weights = json::array();
    for (const auto& [stack, seconds] : rank.stacks) {
      samples.push_back(std::vector(stack.rbegin(), stack.rend()));
      weights.push_back(seconds);
    }
    profiles.push_back({{"type", "sampled"},
                        {"name", fmt::format("rank {} ({})", number, rank.host)},
                        {"unit", "seconds"},
                        {"startValue", 0},
                        {"endValue", rank.seconds},
                        {"samples", std::move(samples)},
                        {"weights", std::move(weights)}});
  }
  return json_text({{"$schema", "https://www.speedscope.app/file-format-schema.json"},
                    {"name", job},
                    {"exporter", "ddplaunch"},
                    {"shared", {{"frames", std::move(frames)}}},
                    {"profiles", std::move(profiles)}}) +
         '\n';
}

}  // namespace ddp::launcher
