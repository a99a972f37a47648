#include "launcher/events/history.hpp"

#include <array>
#include <ctime>
#include <filesystem>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "launcher/events/json_files.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kDeepest = 8;
constexpr std::size_t kLongestJson = std::size_t{8} << 20;

json parse(std::string_view text) {
  if (text.size() > kLongestJson) return {};
  const auto value = json::parse(text, [](int depth, json::parse_event_t, json&) { return depth <= kDeepest; }, false);
  return value.is_object() ? value : json();
}

/// Returns the number of damaged lines.
long long for_each_event(const std::string& folder, const std::function<void(const json&)>& take) {
  long long damaged = 0;
  LineSplitter lines(kLongestJson + 1, [&](std::string_view line) {
    if (trim(line).empty()) return;
    auto event = parse(line);
    if (!event["version"].is_number() || !event["time"].is_number() || !event["event"].is_string()) {
      ++damaged;
    } else if (event["version"] > kEventLogVersion) {
      throw LaunchError(1, "{}/events.jsonl has version {}; read it with a newer ddplaunch", folder,
                        event["version"].dump());
    } else {
      take(event);
    }
  });
  read_file_pieces(folder + "/events.jsonl", [&](std::string_view piece) { lines.feed(piece); });
  lines.finish();
  return damaged;
}

/// A pass of its own, so that a refusal does not follow half an answer.
void check_event_log(const std::string& folder) {
  bool has_events = false;
  for_each_event(folder, [&](const json&) { has_events = true; });
  if (!has_events) throw LaunchError(1, "{}/events.jsonl is empty, unreadable or not an event log", folder);
}

void write_stacks(const std::string& folder, const TextSink& say) {
  for_each_event(folder, [&](const json& event) {
    if (event.at("event") != "attempt_started") return;
    const auto file = fmt::format("attempt_{}/stacks.txt", event.value("attempt", json()).dump());
    auto heading = fmt::format("\n{}:\n", file);
    read_file_pieces(fmt::format("{}/{}", folder, file), [&](std::string_view piece) {
      say(fmt::format("{}{}", heading, piece));
      heading.clear();
    });
  });
}

std::string local_time(const json& event, const char* format) {
  const auto seconds = static_cast<std::time_t>(std::clamp(event.at("time").get<double>(), 0.0, 1e11));
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format, ::localtime_r(&seconds, &parts))};
}

}  // namespace

std::string find_run_folder(const std::string& folder) {
  if (fs::exists(folder + "/events.jsonl")) return folder;
  std::map<fs::file_time_type, std::string> runs;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    std::error_code missing;
    if (const auto written = fs::last_write_time(entry.path() / "events.jsonl", missing); !missing)
      runs[written] = entry.path();
  }
  if (runs.empty()) {
    throw LaunchError(
        1, "{}{}", folder,
        error ? ": " + error.message() : " holds no events.jsonl; name a --log-dir, or a run's folder in it");
  }
  return runs.rbegin()->second;
}

void write_history_text(const std::string& folder, bool with_stacks, const TextSink& sink) {
  check_event_log(folder);
  const auto say = [&](std::string_view text) { sink(printable(std::string(text))); };
  say(fmt::format("{}\n", folder));
  std::string day;
  bool has_ended = false;
  const auto damaged = for_each_event(folder, [&](const json& event) {
    has_ended = event.at("event") == "job_ended";
    // Every start and exit would bury the rest; a restart names the one that mattered.
    if (event.at("event").get<std::string>().starts_with("worker_") || !event.value("text", json()).is_string()) return;
    const auto date = local_time(event, "%F");
    if (date != day) say(date + '\n');
    day = date;
    say(fmt::format("{}  {}\n", local_time(event, "%T"),
                    join(split(event.at("text").get<std::string>(), '\n'), "\n          ")));
  });
  if (damaged > 0) say(fmt::format("Skipped {}.\n", count_of(damaged, "damaged line")));
  if (!has_ended) say("No end is recorded: the job still runs, or its launcher was killed.\n");
  if (with_stacks) write_stacks(folder, say);
}

void write_history_json(const std::string& folder, const TextSink& sink) {
  check_event_log(folder);
  sink(R"({"events":[)");
  std::string_view separator;
  for_each_event(folder, [&](const json& event) {
    sink(fmt::format("{}{}", separator, json_text(event)));
    separator = ",";
  });
  std::string report;
  read_file_pieces(folder + "/report.json",
                   [&](std::string_view piece) { report += piece.substr(0, kLongestJson + 1 - report.size()); });
  sink(fmt::format(R"(],"folder":{},"report":{},"version":{}}})", json_text(folder), json_text(parse(report)),
                   kEventLogVersion) +
       '\n');
}

}  // namespace ddp::launcher
