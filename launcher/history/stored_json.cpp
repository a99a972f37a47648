#include "launcher/history/stored_json.hpp"

#include <algorithm>

#include "launcher/events/json_files.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

using nlohmann::json;

constexpr int kDeepest = 8;
constexpr std::size_t kLongestJson = std::size_t{8} << 20;
constexpr double kLatestTime = 1e11;

json parse_object(std::string_view text) {
  if (text.size() > kLongestJson) return {};
  auto value = json::parse(text, [](int depth, json::parse_event_t, json&) { return depth <= kDeepest; }, false);
  return value.is_object() ? std::move(value) : json();
}

}  // namespace

void check_version(const RunFiles& files, std::string_view file, double version, int known) {
  if (version > known)
    throw LaunchError(1, "{}/{} has version {}; read it with a newer ddplaunch", files.folder, file, version);
}

std::size_t for_each_event(const RunFiles& files, const std::function<void(const json&)>& take) {
  std::size_t damaged = 0;
  LineSplitter lines(kLongestJson + 1, [&](std::string_view line) {
    if (trim(line).empty()) return;
    const auto event = parse_object(line);
    const auto version = as_number(field(event, "version"));
    if (!version || !field(event, "time").is_number() || !field(event, "event").is_string()) {
      ++damaged;
      return;
    }
    check_version(files, "events.jsonl", *version, kEventLogVersion);
    take(event);
  });
  files.read("events.jsonl", kWholeFile, [&](std::string_view piece) { lines.feed(piece); });
  lines.finish();
  return damaged;
}

json read_report(const RunFiles& files) {
  std::string text;
  files.read("report.json", kLongestJson + 1,
             [&](std::string_view piece) { text += piece.substr(0, kLongestJson + 1 - text.size()); });
  return parse_object(text);
}

const json& field(const json& object, const char* key) {
  static const json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::optional<double> as_number(const json& value) {
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

std::optional<std::int64_t> as_integer(const json& value) {
  const bool fits = value.is_number_integer() && std::abs(value.get<double>()) <= 0x1p62;
  return fits ? std::optional(value.get<std::int64_t>()) : std::nullopt;
}

std::optional<double> as_seconds(const json& value) { return clamped_seconds(as_number(value)); }

std::optional<double> clamped_seconds(std::optional<double> seconds) {
  return seconds ? std::optional(std::clamp(*seconds, 0.0, kLatestTime)) : std::nullopt;
}

std::string as_text(const json& value, std::size_t most) {
  return value.is_string() ? shortened(value.get_ref<const std::string&>(), most) : "";
}

std::string shortened(std::string_view text, std::size_t most) {
  if (text.size() <= most) return printable(std::string(text));
  auto last = text.substr(text.size() - most / 2);
  while (!last.empty() && !starts_character(last.front())) last.remove_prefix(1);
  return printable(fmt::format("{} [...] {}", clip_utf8(text, most / 2), last));
}

}  // namespace ddp::launcher
