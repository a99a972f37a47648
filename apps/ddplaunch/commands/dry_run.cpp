#include "apps/ddplaunch/commands/entry_points.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/shell_word.hpp"
#include "launcher/events/events.hpp"
#include "launcher/plan/node_plan.hpp"
#include "launcher/plan/survey.hpp"
#include "launcher/plan/worker_spec.hpp"

namespace ddp::cli {
namespace {

std::string comment(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  return fmt::format("# {}\n", text);
}

protocol::Assignment assumed_assignment(const launcher::JobSpec& spec, int workers, const std::vector<int>& by_node) {
  const int node_rank = spec.node.node_rank.value_or(spec.node.scheduler_order.value_or(0));
  const int nodes = spec.rules.max_nodes;
  const auto workers_before = [&](int node) {
    return by_node.empty() ? node * workers : std::accumulate(by_node.begin(), by_node.begin() + node, 0);
  };
  return {.max_restarts = spec.rules.max_restarts,
          .node_rank = node_rank,
          .node_count = nodes,
          .first_rank = workers_before(node_rank),
          .world_size = workers_before(nodes),
          .first_role_rank = workers_before(node_rank),
          .role_size = workers_before(nodes),
          .store_address = spec.endpoint.host,
          .store_port = spec.endpoint.ports.empty() ? std::uint16_t{0} : spec.endpoint.ports.front(),
          .launcher_hosts_store = spec.endpoint.launcher_hosts_store};
}

std::string dry_run_text(const launcher::JobSpec& spec, const launcher::NodePlan& plan, const Environment& environment,
                         const std::vector<int>& by_node) {
  const auto assignment = assumed_assignment(spec, plan.workers(), by_node);
  auto text = comment(fmt::format("{} {}", count_of(plan.workers(), "worker"), plan.binding));
  if (assignment.node_count > 1 && by_node.empty()) {
    text += comment(
        fmt::format("Assuming that this is node {} of {} equal ones.", assignment.node_rank, assignment.node_count));
  }
  if (assignment.store_port == 0) text += comment("Port 0 stands for a free one, chosen at the start.");
  text += comment(
      "Left out, since they name files of the run: TORCHELASTIC_ERROR_FILE, DDP_REPORT_FILE, DDP_STEP_PAGE and "
      "PYTHONPATH.");
  if (spec.checkpoints) {
    const auto& resume_with = spec.checkpoints->resume_with;
    text += comment(fmt::format("If a complete checkpoint matches {}, workers also get its path as {}{}{}.",
                                spec.checkpoints->pattern.text(), launcher::kCheckpointVariable,
                                resume_with.empty() ? "" : ", and these arguments: ", join(resume_with, " ")));
  }

  for (int index = 0; index < plan.workers(); ++index) {
    const auto worker = make_worker_spec(spec, plan, assignment, index, environment);
    const auto cpus = format_ranges({worker.cpus.begin(), worker.cpus.end()});
    text += '\n' + comment(fmt::format("rank {}{}{}", worker.rank, cpus.empty() ? "" : ", on CPUs ", cpus));
    for (const auto& [name, value] : worker.variables) text += fmt::format("{}={} \\\n", name, shell_quoted(value));
    std::vector<std::string> words;
    std::ranges::transform(worker.arguments, std::back_inserter(words), shell_quoted);
    text += fmt::format("  {}\n", join(words, " "));
  }
  return text;
}

}  // namespace

int dry_run(launcher::JobSpec spec, const Environment& environment, const std::vector<int>& workers_by_node) {
  const auto tell = [](const launcher::Notice& notice) {
    std::fprintf(stderr, "ddplaunch: %s\n", launcher::console_text(notice).text.c_str());
  };
  resolve_own_addresses(spec, tell);
  const auto plan = plan_node(spec, survey_machine(spec, tell), environment);
  for (const auto& notice : spec.notices) tell(notice);
  for (const auto& notice : plan.notices) tell(notice);
  return print(dry_run_text(spec, plan, environment, workers_by_node));
}

}  // namespace ddp::cli
