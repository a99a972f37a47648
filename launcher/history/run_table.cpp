#include "launcher/history/run_table.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "launcher/history/figures.hpp"
#include "launcher/output/text_table.hpp"

namespace ddp::launcher {
namespace {

constexpr std::size_t kMetricColumns = 2;
constexpr std::size_t kMetricsToChooseFrom = 16;
constexpr std::size_t kWidestMetric = 12;
constexpr std::size_t kNarrowestRemark = 30;
constexpr double kClockDifference = 300;

/// Those that most runs have.
std::vector<std::string> metric_columns(const std::vector<PastRun>& runs) {
  LatestMetrics counts;
  for (const auto& run : runs) {
    for (const auto& [name, value] : run.metrics) counts[name] = counts[name].value_or(0) + 1;
  }
  auto names = names_to_show(counts);
  std::ranges::stable_sort(names, std::greater(), [&](const std::string& name) { return *counts.at(name); });
  names.resize(std::min(names.size(), kMetricColumns));
  return names;
}

/// Without the Python that the launcher has put before a script.
std::string short_command(std::vector<std::string> words) {
  if (words.empty()) return {};
  words.front() = base_name(words.front());
  if (words.size() > 2 && words[0].starts_with("python") && words[1] == "-u")
    words.erase(words.begin(), words.begin() + 2);
  return typed_command(words);
}

bool has_error(const PastRun& run) { return !run.error.empty() && run.result != RunResult::stopped; }

/// The runs of a sweep differ only in their commands, so a failed one needs both.
std::string remark(const PastRun& run) {
  return (has_error(run) ? fmt::format("[{}] ", run.error) : "") + short_command(run.command);
}

std::string run_name(std::string_view folder) {
  while (folder.size() > 1 && folder.ends_with('/')) folder.remove_suffix(1);
  return clip(std::string(base_name(folder)), std::string::npos);
}

TextRow row_of(const PastRun& run, const std::vector<std::string>& metrics) {
  TextRow row = {run_name(run.folder),
                 local_time(run.start, "%m-%d %H:%M"),
                 std::string(to_string(run.result)),
                 span_text(run.duration),
                 run.restarts > 0 ? std::to_string(run.restarts) : "",
                 run.step ? std::to_string(*run.step) : ""};
  for (const auto& name : metrics) row.push_back(run.metrics.contains(name) ? metric_text(run.metrics.at(name)) : "");
  row.push_back(run.training_share() ? share_text(*run.training_share()) : "");
  return row;
}

}  // namespace

bool ever_led(const PastRun& run) { return std::ranges::count(run.attempts.items, 0, &PastAttempt::node_rank) > 0; }

/// Job ids are used again, and often left at their default, so the nodes must also have had one store at one time.
bool ran_together(const PastRun& left, const PastRun& right) {
  if (left.job != right.job || left.start > right.end + kClockDifference || right.start > left.end + kClockDifference)
    return false;
  return std::ranges::any_of(left.attempts.items, [&](const PastAttempt& own) {
    return std::ranges::any_of(right.attempts.items, [&](const PastAttempt& other) {
      return own.number == other.number && own.store_port == other.store_port && own.world_size == other.world_size;
    });
  });
}

PastRun outline_of(PastRun run) {
  std::string().swap(run.report);
  run.hangs = {};
  run.incidents = {};
  run.findings = {};
  for (auto& attempt : run.attempts.items) std::string().swap(attempt.outcome);
  const auto names = names_to_show(run.metrics);
  for (std::size_t index = kMetricsToChooseFrom; index < names.size(); ++index) run.metrics.erase(names[index]);
  return run;
}

void drop_other_nodes(std::vector<PastRun>& runs) {
  std::vector<PastRun> leaders;
  std::ranges::copy_if(runs, std::back_inserter(leaders), ever_led);
  std::erase_if(runs, [&](const PastRun& run) {
    return !ever_led(run) &&
           std::ranges::any_of(leaders, [&](const PastRun& leader) { return ran_together(run, leader); });
  });
}

std::string run_table(const std::vector<PastRun>& runs, std::size_t width) {
  const auto metrics = metric_columns(runs);
  std::vector<TextRow> rows = {{"RUN", "STARTED", "RESULT", "TOOK", "RESTARTS", "STEP"}};
  for (const auto& name : metrics) rows.front().push_back(clip(name, kWidestMetric));
  rows.front().emplace_back("TRAINING");
  for (const auto& run : runs) rows.push_back(row_of(run, metrics));

  const auto lines = split(text_table(rows, width), '\n');
  std::size_t widest = 0;
  for (const auto& line : lines) widest = std::max(widest, columns(line));
  const bool has_room = widest + kNarrowestRemark <= width;
  const char* last_heading = std::ranges::any_of(runs, has_error) ? "[ERROR] COMMAND" : "COMMAND";
  std::string text;
  for (std::size_t index = 0; index <= runs.size(); ++index) {
    const auto& line = lines[index];
    const auto last = index == 0 ? last_heading : remark(runs[index - 1]);
    if (has_room) {
      text += clip(fmt::format("{}{:{}}{}", line, "", widest + 1 - columns(line), last), width) + '\n';
    } else {
      text += index == 0 ? line + '\n' : fmt::format("{}\n{}\n", line, clip("  " + last, width));
    }
  }
  return text;
}

}  // namespace ddp::launcher
