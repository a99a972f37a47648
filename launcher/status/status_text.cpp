#include "launcher/status/status_text.hpp"

#include <algorithm>
#include <cmath>

#include "launcher/metrics/statistics.hpp"
#include "launcher/output/text_table.hpp"

namespace ddp::launcher {
namespace {

using Row = TextRow;

constexpr std::size_t kMostRows = 32;
constexpr std::size_t kMostNotableRows = 10;
constexpr std::size_t kLongestName = 12;

std::string age(double seconds) {
  const auto whole = std::llround(seconds);
  if (whole < 100) return fmt::format("{}s", whole);
  if (whole < 6000) return fmt::format("{}m", whole / 60);
  return whole < 172'800 ? fmt::format("{}h", whole / 3600) : fmt::format("{}d", whole / 86'400);
}

std::string percent(double value) { return fmt::format("{}%", std::llround(value)); }
std::string gibibytes(double bytes) { return fmt::format("{:.4g}G", std::round(bytes / 0x1p30 * 10) / 10); }
std::string whole(double value) { return std::to_string(std::llround(value)); }
std::string rate(double value) { return value >= 100 ? whole(value) : fmt::format("{:.3g}", value); }

struct Measure {
  std::string_view heading;
  std::optional<double> (*read)(const RankView&);
  std::string (*show)(double);
};

template <auto Member>
std::optional<double> number(const RankView& rank) {
  return rank.*Member ? std::optional(static_cast<double>(*(rank.*Member))) : std::nullopt;
}

constexpr auto kMeasures = std::to_array<Measure>({
    {"USE", number<&RankView::gpu_percent>, percent},
    {"MEM", number<&RankView::gpu_memory>, gibibytes},
    {"CPU", number<&RankView::cpu_percent>, percent},
    {"STEP", number<&RankView::step>, whole},
    {"STEP/S", number<&RankView::rate>, rate},
    {"WAIT", number<&RankView::waiting>, format_share},
});

std::string rank_table(const Ranks& ranks, bool with_nodes, std::size_t width) {
  std::vector<Row> rows = {{"RANK", "NODE", "PID", "STATE", "GPU"}};
  for (const auto& measure : kMeasures) rows.front().emplace_back(measure.heading);
  rows.front().emplace_back("LAST OUTPUT");
  for (const auto* rank : ranks) {
    Row& row =
        rows.emplace_back(Row{fmt::format("{}{}", rank->rank, rank->straggler ? "*" : ""),
                              with_nodes ? clip(rank->host.substr(0, rank->host.find('.')), kLongestName) : "",
                              std::to_string(rank->pid), std::string(to_string(rank->state)), clip(rank->gpu, 8)});
    for (const auto& [heading, read, show] : kMeasures) row.push_back(read(*rank) ? show(*read(*rank)) : "");
    row.push_back(rank->silent_for ? fmt::format("{} {}", age(*rank->silent_for), rank->last_output) : "");
  }
  return text_table(rows, width);
}

std::string summary(const Ranks& ranks, std::size_t width) {
  // Running and sleeping alternate many times a second.
  const auto state_of = [](const RankView& rank) {
    return std::string(to_string(rank.state == RankState::sleeping ? RankState::running : rank.state));
  };
  std::string text;
  for (const auto& group : group_ranks(ranks, state_of))
    text += clip(fmt::format("{}: {}", group.text, name_ranks(group.ranks)), width) + '\n';
  std::vector<Row> rows = {{""}, {"least"}, {"median"}, {"most"}};
  for (const auto& [heading, read, show] : kMeasures) {
    std::vector<double> values;
    for (const auto* rank : ranks) {
      if (const auto value = read(*rank)) values.push_back(*value);
    }
    if (values.empty()) continue;
    std::ranges::sort(values);
    rows[0].push_back(fmt::format("{}{}", heading == "USE" || heading == "MEM" ? "GPU-" : "", heading));
    rows[1].push_back(show(values.front()));
    rows[2].push_back(show(values[values.size() / 2]));
    rows[3].push_back(show(values.back()));
  }
  return fmt::format("{}\n{}", text, text_table(rows, width));
}

std::string command_text(const JobView& job) {
  auto words = job.command;
  if (!words.empty()) words.front() = base_name(words.front());
  return join(words, " ");
}

}  // namespace

std::string status_text(const JobView& job, std::size_t width) {
  const auto line = [width](std::string text) { return clip(std::move(text), width) + '\n'; };
  auto text = line(fmt::format("job {}: {}", job.job, command_text(job)));
  text += line(fmt::format("{}, up {}, attempt {}, {} of {} used{}", job.phase, age(job.uptime), job.attempt,
                           job.restarts, count_of(job.max_restarts, "restart"),
                           job.world_size == 0 ? ""
                                               : fmt::format(", {} on {}", count_of(job.world_size, "rank"),
                                                             job.nodes.size() == 1 && job.node_count == 1
                                                                 ? job.nodes.front().name
                                                                 : count_of(job.node_count, "node"))));
  if (const auto& newest = job.checkpoint) {
    text += line(fmt::format("checkpoint {} old, {}: {}", age(newest->age), format_bytes(newest->bytes), newest->path));
  }
  if (!job.note.empty()) text += line(job.note);
  if (const auto missing = job.missing_nodes(); !missing.empty())
    text += line("no answer from node " + name_ranks(missing));

  auto ranks = job.ranks();
  if (ranks.size() > kMostRows) {
    text += '\n' + summary(ranks, width);
    std::erase_if(ranks, [](const RankView* rank) {
      return !rank->straggler && (rank->state <= RankState::sleeping || rank->state == RankState::exited);
    });
    std::ranges::stable_partition(ranks, [](const RankView* rank) { return rank->state > RankState::sleeping; });
    if (ranks.size() > kMostNotableRows) ranks.resize(kMostNotableRows);
  }
  if (!ranks.empty()) text += '\n' + rank_table(ranks, job.node_count > 1, width);
  if (const auto slow = select(job, &RankView::straggler); !slow.empty())
    text += line("* behind or slower than most: " + name_ranks(slow));
  std::vector<std::string> metrics;
  for (const auto& [name, value] : job.metrics)
    metrics.push_back(fmt::format("{} {}", name, value ? fmt::format("{:.6g}", *value) : "not finite"));
  std::vector<std::string> remarks;
  if (job.pace) remarks.push_back(fmt::format("Pace: {}. Try: {}.", job.pace->cause, job.pace->remedy));
  if (!metrics.empty()) remarks.push_back("Metrics: " + join(metrics, ", "));
  for (const auto& remark : remarks) {
    text += '\n';
    for (auto& part : wrap(remark, width)) text += line(std::move(part));
  }
  return text;
}

std::string job_list_text(const std::vector<JobView>& jobs, std::size_t width) {
  std::vector<Row> rows = {{"JOB", "PID", "STATE", "UP", "NODES", "RANKS", "COMMAND"}};
  for (const auto& job : jobs) {
    rows.push_back({clip(job.job, 2 * kLongestName), std::to_string(job.pid), job.phase, age(job.uptime),
                    std::to_string(job.node_count), std::to_string(job.world_size), command_text(job)});
  }
  return text_table(rows, width);
}

}  // namespace ddp::launcher
