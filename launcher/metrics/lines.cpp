#include "launcher/metrics/lines.hpp"

#include <climits>
#include <cmath>

#include "base/json.hpp"
#include "base/text.hpp"

namespace ddp::launcher {
namespace {

using nlohmann::json;

constexpr std::size_t kLongestReport = 4096;  // What a pipe takes whole, when several processes write.
constexpr double kLargestStep = 0x1p62;

/// Python's json module writes NaN and Infinity, which are not JSON, just when a loss is most interesting.
std::string with_nulls(std::string_view line) {
  std::string text;
  for (bool quoted = false; !line.empty();) {
    std::size_t length = quoted && line.front() == '\\' ? 2 : 1;
    auto piece = line.substr(0, length);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (quoted || !line.starts_with(word)) continue;
      length = word.size();
      piece = "null";
    }
    quoted ^= piece == "\"";
    text += piece;
    line.remove_prefix(std::min(length, line.size()));
  }
  return text;
}

/// The library's own conversion wraps large integers round, and is undefined for large fractions.
bool fits_int(const json& value) { return value.is_number_integer() && std::abs(value.get<double>()) <= INT_MAX; }

}  // namespace

Report parse_report(std::string_view line) {
  if (line.size() > kLongestReport) throw std::invalid_argument(fmt::format("is longer than {} bytes", kLongestReport));
  const auto object = json::parse(with_nulls(line), nullptr, false);
  if (!object.is_object()) throw std::invalid_argument("is not a JSON object");
  Report report;
  for (const auto& [name, value] : object.items()) {
    if (!value.is_number() && !value.is_null())
      throw std::invalid_argument(fmt::format("has a value for '{}' that is not a number", name));
    const double number = value.is_null() ? std::nan("") : value.get<double>();
    if (name != "step") {
      report.metrics[name] = value.is_null() ? std::nullopt : std::optional(number);
    } else if (std::abs(number) < kLargestStep && number == std::floor(number)) {
      report.step = value.get<std::int64_t>();
    } else {
      throw std::invalid_argument("has a step that is not a whole number");
    }
  }
  return report;
}

std::string metrics_line(const MergedReport& merged, int attempt, std::chrono::system_clock::time_point time) {
  auto metrics = json::object();
  for (const auto& [name, values] : merged.metrics) {
    metrics[name] = {
        {"mean", values.sum / merged.ranks}, {"min", values.min}, {"max", values.max}, {"sum", values.sum}};
  }
  const json line = {{"version", kMetricsVersion}, {"time", to_seconds(time.time_since_epoch())},
                     {"attempt", attempt},         {"step", merged.step},
                     {"ranks", merged.ranks},      {"metrics", metrics}};
  return line.dump() + '\n';
}

std::optional<TimerRequest> parse_timer_request(std::string_view line) {
  try {
    const auto object = json::parse(line.substr(0, kLongestReport));
    const auto& pid = object.at("pid");
    if (!fits_int(pid) || (object.contains("signal") && !fits_int(object.at("signal")))) return std::nullopt;
    return TimerRequest{pid, object.at("scope_id"), object.at("expiration_time"), object.value("signal", 0)};
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

}  // namespace ddp::launcher
