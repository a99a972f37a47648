#include "base/scheduler/step.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace ddp {
namespace {

constexpr std::uint64_t kLowestPort = 20000;
constexpr std::uint64_t kPortRange = 9000;  // Stops short of torchrun's 29400 and 29500.
constexpr std::uint64_t kPortStride = 1013;
constexpr std::uint64_t kPortChoices = 4;

}  // namespace

std::vector<std::uint16_t> Step::ports() const {
  std::vector<std::uint16_t> ports;
  ports.reserve(kPortChoices);
  const auto first = stable_hash(name) % kPortRange;
  for (std::uint64_t choice = 0; choice < kPortChoices; ++choice) {
    ports.push_back(static_cast<std::uint16_t>(kLowestPort + (first + choice * kPortStride) % kPortRange));
  }
  return ports;
}

void Step::place(const std::vector<std::string>& host_of_task) {
  const auto own = host_of_task.begin() + task;
  nodes = distinct(host_of_task);
  placement = {.node_index = static_cast<int>(std::ranges::find(nodes, *own) - nodes.begin()),
               .node_count = static_cast<int>(nodes.size()),
               .task_on_node = static_cast<int>(std::count(host_of_task.begin(), own, *own)),
               .tasks_on_node = static_cast<int>(std::ranges::count(host_of_task, *own))};
}

int Step::index_below(const Environment& environment, std::string_view variable, int limit) const {
  const auto index = environment.integer(variable);
  if (!index || *index < 0 || *index >= limit) reject(environment, variable);
  return *index;
}

void Step::reject(const Environment& environment, std::string_view variable) const {
  const auto value = environment.get(variable);
  throw StepError(fmt::format("this looks like a task of {}, but {}{}. Pass all {}_ variables through", starter,
                              variable, value ? fmt::format(" is '{}'", *value) : " is not set",
                              variable.substr(0, variable.find('_'))));
}

std::vector<std::string> distinct(const std::vector<std::string>& hosts) {
  std::set<std::string_view> seen;
  std::vector<std::string> found;
  for (const auto& host : hosts) {
    if (seen.insert(host).second) found.push_back(host);
  }
  return found;
}

}  // namespace ddp
