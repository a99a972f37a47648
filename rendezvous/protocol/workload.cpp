#include "rendezvous/protocol/workload.hpp"

#include "base/text.hpp"

namespace ddp::protocol {
namespace {

std::string script_key(const Workload& workload) { return fmt::format("{} {}", workload.script, workload.program); }
std::string command_key(const Workload& workload) { return fmt::format("{} {}", workload.arguments, workload.program); }

}  // namespace

void Workloads::count(const NodeInfo& node, int change) {
  const auto update = [change](Counts& counts, const std::string& key) {
    counts[key] += change;
    if (counts[key] == 0) counts.erase(key);
  };
  if (!node.workload.user.empty()) update(users_, node.workload.user);
  update(roles_, node.role);
  update(programs_, node.workload.program);
  update(scripts_, script_key(node.workload));
  update(commands_, command_key(node.workload));
}

std::optional<Workloads::Mismatch> Workloads::compare(const NodeInfo& newcomer, JobState state) const {
  if (roles_.empty()) return std::nullopt;
  const Workload& workload = newcomer.workload;
  const bool may_be_refused = !workload.names_job && !newcomer.node_rank && state != JobState::forming;
  // Where the nodes differ among themselves, each evidently has arguments of its own.
  const bool is_odd_spare = may_be_refused && state == JobState::full && commands_.size() == 1;
  const auto mismatch = [&](const std::string& difference, bool is_refused) {
    const auto* remedy = workload.names_job ? "If these are two jobs, give each its own --rdzv-id."
                                            : "If these are two jobs, give each its own --rdzv-id; if they are one, "
                                              "give every node the same.";
    return Mismatch{fmt::format("{} {}. {}", describe(newcomer), difference, remedy), is_refused};
  };

  if (!workload.user.empty() && !users_.empty() && !users_.contains(workload.user)) {
    return mismatch(fmt::format("belongs to the user {}, but the job to {}", workload.user, users_.begin()->first),
                    may_be_refused);
  }
  if (!roles_.contains(newcomer.role)) return std::nullopt;
  if (!programs_.contains(workload.program)) {
    return mismatch(fmt::format("runs {}, but the job runs {}", workload.program, programs_.begin()->first),
                    may_be_refused);
  }
  if (!scripts_.contains(script_key(workload)) && !workload.names_job && !newcomer.node_rank && scripts_.size() == 1) {
    return mismatch(fmt::format("gives {} a different script from the job's other nodes", workload.program),
                    is_odd_spare);
  }
  if (!commands_.contains(command_key(workload)) && is_odd_spare) {
    return mismatch(
        fmt::format("gives {} different arguments from the running job, which has all its nodes", workload.program),
        true);
  }
  return std::nullopt;
}

}  // namespace ddp::protocol
