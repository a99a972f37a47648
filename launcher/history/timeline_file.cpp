#include "launcher/history/timeline_file.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "launcher/events/run_record.hpp"
#include "launcher/history/json_leaves.hpp"
#include "launcher/history/metrics_file.hpp"
#include "launcher/history/stored_json.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kLongestTimeline = std::size_t{128} << 20;

constexpr std::size_t kMostTimelineRanks = 16384;
constexpr std::size_t kLongestHost = 64;

class TimelineParser {
 public:
  explicit TimelineParser(TimelinePart part) : part_(part) {}

  void take(JsonPath path, JsonLeaf value) {
    const std::string_view key = path[0].key;
    if (path.size() == 1) take_total(key, value);
    if (path.size() == 2 && !path[1].is_array) take_entry(key, path[1].key, value);
    if (path.size() > 2 && key == "ranks" && path[1].is_array) take_rank(path[1].index, path.subspan(2), value);
  }

  PastTimeline timeline;
  std::optional<double> version;
  bool has_more_ranks = false;

 private:
  void take_total(std::string_view key, JsonLeaf value) {
    if (key == "version") version = value.number();
    if (key == "time") timeline.time = clamped_seconds(value.number()).value_or(0);
    if (key == "started") timeline.started = clamped_seconds(value.number()).value_or(0);
    if (key == "period") timeline.period = clamped_seconds(value.number()).value_or(0);
    if (key == "step") timeline.step = value.integer();
  }

  void take_entry(std::string_view table, std::string_view key, JsonLeaf value) {
    if (table == "metrics" && timeline.metrics.size() < kMostMetrics)
      timeline.metrics[shortened(key, kLongestMetricName)] = value.number();
    if (table == "ledger" && value.number() && timeline.ledger.size() < kMostLedgerKeys)
      timeline.ledger.emplace_back(shortened(key, kLongestMetricName), *clamped_seconds(value.number()));
  }

  void take_rank(std::size_t index, JsonPath path, JsonLeaf value) {
    has_more_ranks = has_more_ranks || index >= kMostTimelineRanks;
    if (part_ == TimelinePart::totals || has_more_ranks) return;
    if (timeline.ranks.size() <= index) timeline.ranks.resize(index + 1);
    RankHistory& rank = timeline.ranks[index];
    const std::string_view key = path[0].key;
    if (key == "rank") rank.rank = value.integer().value_or(0);
    if (key == "host") rank.host = shortened(value.text(), kLongestHost);
    if (path.size() != 2 || path[1].index >= Timeline::kMostColumns || !value.number()) return;
    const auto set = [&](ColumnValues& values, double most) {
      if (values.size() <= path[1].index) values.resize(path[1].index + 1, NAN);
      values[path[1].index] = static_cast<float>(std::min(*clamped_seconds(value.number()), most));
    };
    if (key == "step_time") set(rank.step_time, INFINITY);
    if (key == "waiting") set(rank.waiting, 1);
    if (key == "loading") set(rank.loading, 1);
  }

  TimelinePart part_;
};

}  // namespace

PastTimeline read_timeline(const RunFiles& files, TimelinePart part) {
  std::string text;
  std::size_t size = 0;
  files.read("timeline.json", kLongestTimeline + 1, [&](std::string_view piece) {
    size += piece.size();
    // A crash may leave any number of zero bytes, and one is enough to tell.
    if (size <= kLongestTimeline && !text.ends_with('\0')) text += piece;
  });
  if (size == 0) return {};
  if (size > kLongestTimeline)
    return {.trouble = fmt::format("Skipped timeline.json, which is larger than {}.", format_bytes(kLongestTimeline))};

  TimelineParser parser(part);
  const bool is_whole = for_each_leaf(text, [&](JsonPath path, JsonLeaf value) { parser.take(path, value); });
  if (!is_whole || !parser.version) return {.trouble = "Skipped timeline.json, which is damaged."};
  check_version(files, "timeline.json", *parser.version, kTimelineVersion);
  if (parser.has_more_ranks)
    parser.timeline.trouble = fmt::format("Only the first {} ranks of timeline.json are read.", kMostTimelineRanks);
  return std::move(parser.timeline);
}

}  // namespace ddp::launcher
