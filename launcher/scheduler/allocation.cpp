#include "launcher/scheduler/allocation.hpp"

#include <algorithm>
#include <sstream>

#include "base/files.hpp"
#include "base/net/address.hpp"
#include "base/text.hpp"

namespace ddp::launcher {
namespace {

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::vector<std::string> pbs_nodes(const Environment& environment) {
  const auto job = environment.non_empty("PBS_JOBID");
  if (!job) return {};
  auto path = environment.non_empty("PBS_NODEFILE");
  if (!path) {  // OpenPBS writes the file on every node, but names it only to the batch script.
    const auto settings = read_file(environment.non_empty("PBS_CONF_FILE").value_or("/etc/pbs.conf"));
    const auto home = value_after(settings, "PBS_MOM_HOME=");
    path = fmt::format("{}/aux/{}", home.empty() ? value_after(settings, "PBS_HOME=") : home, *job);
  }
  return distinct(words_of(read_file(*path)));
}

std::vector<std::string> lsf_nodes(const Environment& environment) {
  if (!environment.non_empty("LSB_JOBID")) return {};
  const auto pairs = words_of(environment.get("LSB_MCPU_HOSTS").value_or(""));  // Each host, and its number of slots.
  std::vector<std::string> hosts;
  for (std::size_t index = 0; index < pairs.size(); index += 2) hosts.push_back(pairs[index]);
  if (const auto file = environment.non_empty("LSB_DJOB_HOSTFILE"); file && hosts.empty())
    hosts = words_of(read_file(*file));
  return distinct(hosts);
}

Step pbs_step(const Environment& environment) {
  Step step{.starter = "pbsdsh", .name = *environment.get("PBS_JOBID")};
  if (environment.get("PBS_NUM_NODES")) {  // Torque, whose node file is on the first node alone.
    step.task_count = step.index_below(environment, "PBS_NUM_NODES", kMaxTasks + 1);
  } else {
    step.nodes = pbs_nodes(environment);
    if (step.nodes.empty()) step.reject(environment, "PBS_NODEFILE");
    step.task_count = static_cast<int>(step.nodes.size());
  }
  step.task = step.index_below(environment, "PBS_NODENUM", step.task_count);
  return step;
}

Step lsf_step(const Environment& environment) {
  Step step{.starter = "blaunch", .name = *environment.get("LSB_JOBID"), .nodes = lsf_nodes(environment)};
  const auto short_name = [](const std::string& host) { return host.substr(0, host.find('.')); };
  const auto own = std::ranges::find(step.nodes, short_name(net::host_name()), short_name);
  if (own == step.nodes.end()) step.reject(environment, "LSB_MCPU_HOSTS");
  step.task_count = static_cast<int>(step.nodes.size());
  step.task = static_cast<int>(own - step.nodes.begin());
  return step;
}

}  // namespace

std::optional<Step> detect_allocation_step(const Environment& environment, const std::vector<std::string>& command) {
  // PBS's batch script is its task number 1.
  const bool by_pbs =
      environment.non_empty("PBS_JOBID") && environment.get("PBS_NODENUM") && environment.integer("PBS_TASKNUM") != 1;
  const bool by_lsf = environment.non_empty("LSB_JOBID") && environment.get("LSF_PM_TASKID");
  if (!by_pbs && !by_lsf) return std::nullopt;
  auto step = by_pbs ? pbs_step(environment) : lsf_step(environment);
  step.name = fmt::format("{}.{:04x}", step.name, stable_hash(join(command, " ")) % 0x10000);
  step.placement = {.node_index = step.task, .node_count = step.task_count};
  step.one_task_per_node = true;
  return step;
}

std::optional<std::string> unused_allocation_warning(const Environment& environment) {
  const auto pbs = pbs_nodes(environment).size();
  const auto nodes = std::max(pbs, lsf_nodes(environment).size());
  if (nodes < 2) return std::nullopt;
  return fmt::format(
      "this {} job has {} nodes, but ddplaunch runs on this one only. Start it on each node with {} or mpirun, or add "
      "--standalone if one node is what you want.",
      pbs == nodes ? "PBS" : "LSF", nodes, pbs == nodes ? "pbsdsh" : "blaunch");
}

}  // namespace ddp::launcher
