#include "collectives/group/settings.hpp"

#include <algorithm>
#include <climits>
#include <map>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

constexpr std::chrono::milliseconds kLongestTimeout = 24h * 365 * 10;

std::string value_of(const Environment& environment, const char* name) { return environment.get(name).value_or(""); }

[[noreturn]] void refuse(const char* name, const std::string& value, std::string_view expected) {
  throw UsageError(fmt::format("init: {} is '{}'; set it to {}", name, value, expected));
}

std::optional<int> read_number(const Environment& environment, const char* name, int least, int most = INT_MAX) {
  const auto text = value_of(environment, name);
  if (text.empty()) return std::nullopt;
  const auto number = parse_integer<int>(trim(text));
  if (!number || *number < least || *number > most) {
    refuse(name, text,
           fmt::format("a whole number from {}{}", least, most == INT_MAX ? " up" : fmt::format(" to {}", most)));
  }
  return number;
}

bool asks_to_be_alone(const Environment& environment) {
  return !environment.non_empty("RANK") && environment.integer("WORLD_SIZE") == 1;
}

/// A job script may have set the address, as it would for PyTorch.
Rendezvous rendezvous_of(const Step& step, const Environment& environment) {
  if (step.task_count == 1 && !environment.non_empty("WORLD_SIZE")) return {};
  const auto started = fmt::format("init: {} has started {} tasks", step.starter, step.task_count);
  if (const auto size = read_number(environment, "WORLD_SIZE", 1); size && *size != step.task_count) {
    throw UsageError(fmt::format(
        "{}, but WORLD_SIZE is {} and RANK is not set; unset WORLD_SIZE, or start the program with ddplaunch", started,
        *size));
  }
  auto host = std::string(trim(value_of(environment, "MASTER_ADDR")));
  if (host.empty() && step.placement.node_count == 1) host = "127.0.0.1";
  if (host.empty() && !step.nodes.empty() && (step.task > 0 || step.placement.node_index == 0))
    host = step.nodes.front();
  // The name of mpirun's step, and so its port, may differ between nodes.
  const bool knows_port = step.placement.node_count == 1 || step.is_slurm() || environment.non_empty("MASTER_PORT");
  if (host.empty() || !knows_port) {
    throw UsageError(fmt::format(
        "{0} on several nodes, and does not say where rank 0 is. Start one ddplaunch on each node (`{1} ddplaunch "
        "PROGRAM`), or give every task MASTER_ADDR and MASTER_PORT, with rank 0's host and a free port there. To run "
        "each task alone, set WORLD_SIZE=1",
        started, step.starter));
  }
  return {.host = host,
          .port = static_cast<std::uint16_t>(
              read_number(environment, "MASTER_PORT", 1, 65535).value_or(step.ports().front())),
          .rank = step.task,
          .size = step.task_count};
}

Rendezvous read_rendezvous(const Environment& environment) {
  if (asks_to_be_alone(environment)) return {};
  std::vector<std::string> present;
  std::vector<std::string> missing;
  for (const char* name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    (value_of(environment, name).empty() ? missing : present).emplace_back(name);
  }
  if (present.empty() && !value_of(environment, "LOCAL_RANK").empty()) present.emplace_back("LOCAL_RANK");
  if (present.empty()) return {};
  if (!missing.empty()) {
    throw UsageError(
        fmt::format("init: {}{} not set, although {}{}; start the program with ddplaunch, set what is missing, or "
                    "unset the rest to run alone",
                    join(missing, ", "), missing.size() == 1 ? " is" : " are", join(present, ", "),
                    present.size() == 1 ? " is" : " are"));
  }
  const int size = *read_number(environment, "WORLD_SIZE", 1);
  return {.host = std::string(trim(value_of(environment, "MASTER_ADDR"))),
          .port = static_cast<std::uint16_t>(*read_number(environment, "MASTER_PORT", 1, 65535)),
          .rank = *read_number(environment, "RANK", 0, size - 1),
          .size = size,
          .rank_0_hosts = value_of(environment, "TORCHELASTIC_USE_AGENT_STORE") != "True"};
}

Rendezvous valid(const Rendezvous& rendezvous) {
  if (rendezvous.rank < 0 || rendezvous.rank >= rendezvous.size) {
    throw UsageError(fmt::format("init: there is no rank {} in a group of {}", rendezvous.rank, rendezvous.size));
  }
  if (rendezvous.size > 1 && (rendezvous.host.empty() || rendezvous.port == 0)) {
    throw UsageError("init: the rendezvous needs a host and a port other than 0, the same on all ranks");
  }
  return rendezvous;
}

std::optional<std::chrono::milliseconds> read_timeout(const Environment& environment) {
  const auto text = value_of(environment, "DDP_TIMEOUT");
  if (text.empty()) return std::nullopt;
  const auto digits = trim(text);
  const char* last = digits.data() + digits.size();
  double seconds = 0;
  const auto [end, error] = std::from_chars(digits.begin(), last, seconds);
  if (error != std::errc{} || end != last || !(seconds > 0)) refuse("DDP_TIMEOUT", text, "a number of seconds above 0");
  const std::chrono::duration<double> timeout(seconds);
  return timeout > kLongestTimeout ? kLongestTimeout : std::chrono::ceil<std::chrono::milliseconds>(timeout);
}

/// Nothing if neither the option nor the variable is set.
std::optional<Backend> read_backend(const Environment& environment, const char* variable, std::optional<Backend> option,
                                    const char* option_name, std::array<Backend, 2> choices) {
  const auto text = option ? std::string(ddp::to_string(*option)) : value_of(environment, variable);
  if (text.empty()) return std::nullopt;
  for (const auto backend : choices) {
    if (to_lower(trim(text)) == ddp::to_string(backend)) return backend;
  }
  refuse(option ? option_name : variable, text,
         fmt::format("{} or {}", ddp::to_string(choices[0]), ddp::to_string(choices[1])));
}

std::vector<int> ranks_where(const RankTable& rank_table, const auto& holds) {
  std::vector<int> ranks;
  for (int rank = 0; rank < rank_table.size(); ++rank) {
    if (holds(rank_table.member(rank))) ranks.push_back(rank);
  }
  return ranks;
}

std::string find_missing_gpu(const RankTable& rank_table) {
  for (const auto& member : rank_table.members) {
    if (member.gpu_problem.empty()) continue;
    const auto ranks = ranks_where(rank_table, [&](const RankInfo& m) { return m.gpu_problem == member.gpu_problem; });
    return ranks.size() == rank_table.members.size() ? member.gpu_problem
                                                     : fmt::format("on {}, {}", name_ranks(ranks), member.gpu_problem);
  }
  return {};
}

std::string find_version_conflict(const RankTable& rank_table) {
  std::map<std::string, std::vector<int>> by_version;
  for (int rank = 0; rank < rank_table.size(); ++rank) by_version[rank_table.member(rank).nccl.version].push_back(rank);
  if (by_version.size() == 1) return {};
  std::vector<std::string> sides;
  sides.reserve(by_version.size());
  for (const auto& [version, ranks] : by_version) {
    sides.push_back(fmt::format("{} on {} ({})", version, name_ranks(ranks), rank_table.member(ranks[0]).nccl.path));
  }
  return fmt::format(
      "the ranks have different versions of NCCL: {}; make them all load the same one, for example with "
      "LD_LIBRARY_PATH",
      join(sides, ", "));
}

std::string find_shared_gpu(const RankTable& rank_table) {
  const bool can_share = !natural_less(rank_table.member(0).nccl.version, "2.30");
  if (can_share && std::ranges::all_of(rank_table.members, &RankInfo::asks_to_share_gpu)) return {};
  std::map<std::pair<std::string, std::string>, std::vector<int>> by_gpu;
  for (int rank = 0; rank < rank_table.size(); ++rank) {
    by_gpu[{rank_table.member(rank).nccl_host, rank_table.member(rank).gpu_bus_id}].push_back(rank);
  }
  for (const auto& [gpu, ranks] : by_gpu) {
    if (ranks.size() == 1) continue;
    return fmt::format(
        "{} share the GPU at {} on {}, and NCCL needs one for each; start one worker per GPU (--nproc-per-node gpu){}",
        name_ranks(ranks), gpu.second, rank_table.member(ranks[0]).host,
        can_share ? ", or for a test set NCCL_MULTI_RANK_GPU_ENABLE=1 on every rank" : "");
  }
  return {};
}

}  // namespace

Duration valid_timeout(std::chrono::milliseconds timeout) {
  if (timeout <= 0ms) throw UsageError(fmt::format("a timeout must be above 0, not {} ms", timeout.count()));
  return std::min(timeout, kLongestTimeout);
}

bool may_join_step(const Environment& environment) {
  return !environment.non_empty("RANK") && !asks_to_be_alone(environment);
}

Settings read_settings(const Environment& environment, const std::optional<Rendezvous>& rendezvous,
                       const Options& options, const std::optional<Step>& step) {
  Settings settings{.is_task = !rendezvous && step && may_join_step(environment)};
  settings.rendezvous = rendezvous         ? valid(*rendezvous)
                        : settings.is_task ? rendezvous_of(*step, environment)
                                           : read_rendezvous(environment);
  if (settings.is_task && !environment.non_empty("MASTER_PORT")) settings.port_choice = {step->name, step->ports()};
  if (const auto timeout = options.timeout ? options.timeout : read_timeout(environment)) {
    settings.timeout = valid_timeout(*timeout);
  }
  settings.host_backend = read_backend(environment, "DDP_HOST_BACKEND", options.host_backend, "Options::host_backend",
                                       {Backend::shared_memory, Backend::gloo})
                              .value_or(Backend::none);
  settings.wants_communicator =
      read_backend(environment, "DDP_DEVICE_BACKEND", options.device_backend, "Options::device_backend",
                   {Backend::nccl, Backend::none}) != Backend::none;
  settings.check_calls =
      options.check_calls ? *options.check_calls : read_number(environment, "DDP_CHECK_CALLS", 0, 1) == 1;
  settings.device = read_number(environment, "DDP_DEVICE", 0);
  settings.local_rank = read_number(environment, "LOCAL_RANK", 0)
                            .value_or(settings.is_task ? step->placement.task_on_node : settings.rendezvous.rank);
  settings.node = value_of(environment, "GROUP_RANK");
  settings.attempt = value_of(environment, "DDP_ATTEMPT");
  if (settings.attempt.empty()) settings.attempt = value_of(environment, "TORCHELASTIC_RESTART_COUNT");
  if (settings.attempt.empty()) settings.attempt = "0";
  settings.nccl_host_id = value_of(environment, "NCCL_HOSTID");
  settings.nccl_shares_gpus =
      parse_integer<int>(trim(value_of(environment, "NCCL_MULTI_RANK_GPU_ENABLE"))).value_or(0) != 0;
  return settings;
}

Choice choose_host_backend(const RankTable& rank_table) {
  const auto wanting = [&](Backend backend) {
    return ranks_where(rank_table, [&](const RankInfo& m) { return m.wanted_host_backend == backend; });
  };
  const auto elsewhere =
      ranks_where(rank_table, [&](const RankInfo& m) { return m.node != rank_table.member(0).node; });
  if (elsewhere.empty() && wanting(Backend::gloo).empty()) {
    return {rank_table.size() == 1 ? Backend::local : Backend::shared_memory};
  }
  if (const auto ranks = wanting(Backend::shared_memory); !ranks.empty()) {
    const auto obstacle = elsewhere.empty() ? fmt::format("{} for gloo", name_ranks(wanting(Backend::gloo)))
                                            : fmt::format("{} is not on the node of {}",
                                                          rank_table.name({elsewhere[0]}), rank_table.name({0}));
    return {.problem = fmt::format(
                "{} asked for shared memory, but {}; leave DDP_HOST_BACKEND and Options::host_backend unset",
                name_ranks(ranks), obstacle)};
  }
  return {rank_table.size() == 1 ? Backend::local : Backend::gloo};
}

std::string find_nccl_problem(const RankTable& rank_table) {
  for (const auto find_problem : {find_missing_gpu, find_version_conflict, find_shared_gpu}) {
    if (auto problem = find_problem(rank_table); !problem.empty()) return problem;
  }
  return {};
}

Choice choose_device_backend(const RankTable& rank_table) {
  if (const auto ranks = ranks_where(rank_table, [](const RankInfo& m) { return !m.wants_communicator; });
      !ranks.empty()) {
    return {.problem = fmt::format("{} asked for none; leave DDP_DEVICE_BACKEND and Options::device_backend unset",
                                   name_ranks(ranks))};
  }
  auto problem = find_nccl_problem(rank_table);
  return {problem.empty() ? Backend::nccl : Backend::none, std::move(problem)};
}

}  // namespace ddp::detail
