#include "launcher/history/metrics_file.hpp"

#include "base/text.hpp"
#include "launcher/history/json_leaves.hpp"
#include "launcher/history/stored_json.hpp"
#include "launcher/metrics/lines.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kLongestRow = std::size_t{128} * 1024;  // Well above what a report of 4 KiB can become.

class RowParser {
 public:
  /// Whether it is a row.
  bool parse(std::string_view line) {
    // The list keeps its room, which matters over a million rows.
    row_.metrics.clear();
    row_ = {.metrics = std::move(row_.metrics)};
    version_.reset();
    time_.reset();
    const bool is_whole = for_each_leaf(line, [this](JsonPath path, JsonLeaf value) { take(path, value); });
    row_.time = time_.value_or(0);
    return is_whole && version_ && time_;
  }

  const MetricsRow& row() const { return row_; }
  double version() const { return *version_; }

 private:
  void take(JsonPath path, JsonLeaf value) {
    const std::string_view key = path[0].key;
    if (path.size() == 3 && key == "metrics" && !path[1].is_array) take_figure(path[1].key, path[2], value);
    if (path.size() != 1) return;
    if (key == "version") version_ = value.number();
    if (key == "time") time_ = clamped_seconds(value.number());
    if (key == "attempt") row_.attempt = value.integer().value_or(0);
    if (key == "step") row_.step = value.integer();
    if (key == "ranks") row_.ranks = std::max<std::int64_t>(value.integer().value_or(1), 1);
  }

  void take_figure(std::string_view name, const JsonLevel& figure, JsonLeaf value) {
    if (figure.index == 0 || row_.metrics.empty()) {
      min_.reset();
      max_.reset();
      mean_.reset();
      row_.metrics.emplace_back(shortened(name, kLongestMetricName), std::nullopt);
    }
    if (figure.key == "min") min_ = value.number();
    if (figure.key == "max") max_ = value.number();
    if (figure.key == "mean") mean_ = value.number();
    if (!mean_) return;
    row_.metrics.back().second = {*mean_, std::min(min_.value_or(*mean_), *mean_),
                                  std::max(max_.value_or(*mean_), *mean_)};
  }

  MetricsRow row_;
  std::optional<double> version_;
  std::optional<double> time_;
  std::optional<double> mean_;
  std::optional<double> min_;
  std::optional<double> max_;
};

}  // namespace

std::size_t for_each_metrics_row(const RunFiles& files, std::uint64_t bytes,
                                 const std::function<void(const MetricsRow&)>& take) {
  std::size_t damaged = 0;
  RowParser parser;
  LineSplitter lines(kLongestRow, [&](std::string_view line) {
    if (trim(line).empty()) return;
    if (!parser.parse(line)) {
      ++damaged;
      return;
    }
    check_version(files, "metrics.jsonl", parser.version(), kMetricsVersion);
    take(parser.row());
  });
  files.read("metrics.jsonl", bytes, [&](std::string_view piece) { lines.feed(piece); });
  lines.finish();
  return damaged;
}

}  // namespace ddp::launcher
