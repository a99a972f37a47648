#include "base/text.hpp"
#include "launcher/status/servers.hpp"

namespace ddp::launcher {
namespace {

using Value = std::optional<double>;

std::string label(std::string_view name, std::string_view value) {
  auto text = fmt::format("{}=\"", name);
  for (const char letter : value)
    text += letter == '\n' ? "\\n" : fmt::format("{}{}", letter == '"' || letter == '\\' ? "\\" : "", letter);
  return text + '"';
}

class Exposition {
 public:
  explicit Exposition(const JobView& job) : job_(job) {}

  void of_job(std::string_view name, std::string_view help, double value) {
    text_ += heading(name, help) + sample(name, "", value);
  }

  template <class Read>
  void of_ranks(std::string_view name, std::string_view help, Read read) {
    std::string samples;
    for (const auto* rank : job_.ranks()) {
      if (const Value value = read(*rank))
        samples += sample(name, ',' + label("rank", std::to_string(rank->rank)), *value);
    }
    if (!samples.empty()) text_ += heading(name, help) + samples;
  }

  const std::string& text() const { return text_; }

 private:
  static std::string heading(std::string_view name, std::string_view help) {
    return fmt::format("# HELP ddplaunch_{} {}\n# TYPE ddplaunch_{}{}", name, help, name,
                       name.ends_with("_total") ? " counter\n" : " gauge\n");
  }

  // Prometheus keeps the label "job" for itself.
  std::string sample(std::string_view name, const std::string& labels, double value) const {
    return fmt::format("ddplaunch_{}{{{}{}}} {:.15g}\n", name, label("run_id", job_.job), labels, value);
  }

  const JobView& job_;
  std::string text_;
};

template <class Number>
Value scaled(const std::optional<Number>& number, double divisor = 1) {
  return number ? Value(static_cast<double>(*number) / divisor) : std::nullopt;
}

}  // namespace

std::string prometheus_text(const JobView& job) {
  const bool running = job.phase == "running";
  Exposition out(job);
  out.of_job("uptime_seconds", "Time since this launcher started.", job.uptime);
  out.of_job("running", "Whether the workers run.", running ? 1 : 0);
  out.of_job("stalled", "Whether a hang has been reported and is not over.", running && !job.note.empty() ? 1 : 0);
  out.of_job("attempt", "How many times the workers were started before this attempt.", job.attempt);
  out.of_job("restarts_total", "Restarts that failures have caused.", job.restarts);
  out.of_job("nodes", "Nodes in the attempt.", job.node_count);
  out.of_job("world_size", "Ranks in the attempt.", job.world_size);
  if (!job.nodes.empty())
    out.of_job("quiet_seconds", "Time since this node saw progress.", job.nodes.front().quiet_for);
  if (job.checkpoint)
    out.of_job("checkpoint_age_seconds", "Time since the newest complete checkpoint was saved.", job.checkpoint->age);

  using Rank = const RankView&;
  out.of_ranks("rank_up", "Whether the rank has not exited.", [](Rank rank) { return rank.exit_status ? 0 : 1; });
  out.of_ranks("rank_step", "The last step that it has reported, or else its optimizer steps in this attempt.",
               [](Rank rank) { return scaled(rank.step); });
  out.of_ranks("rank_steps_per_second", "Its recent rate.", [](Rank rank) { return rank.rate; });
  out.of_ranks("rank_waiting_ratio", "The share of its latest steps for which it waited for other ranks.",
               [](Rank rank) { return rank.waiting; });
  out.of_ranks("rank_loading_ratio", "The share of its latest steps for which it waited for its DataLoader.",
               [](Rank rank) { return rank.loading; });
  out.of_ranks("rank_silent_seconds", "Time since its last output.", [](Rank rank) { return rank.silent_for; });
  out.of_ranks("rank_cpu_cores", "Cores that its processes use.",
               [](Rank rank) { return scaled(rank.cpu_percent, 100); });
  out.of_ranks("rank_memory_bytes", "Resident memory of its processes.",
               [](Rank rank) { return static_cast<double>(rank.memory); });
  out.of_ranks("rank_gpu_utilization_ratio", "How busy its GPU is.",
               [](Rank rank) { return scaled(rank.gpu_percent, 100); });
  out.of_ranks("rank_gpu_memory_bytes", "Memory in use on its GPU.", [](Rank rank) { return scaled(rank.gpu_memory); });
  return out.text();
}

}  // namespace ddp::launcher
