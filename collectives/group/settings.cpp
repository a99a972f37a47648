#include "collectives/group/settings.hpp"

#include <algorithm>
#include <climits>
#include <map>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

constexpr std::chrono::milliseconds kLongestTimeout = 24h * 365 * 10;

[[noreturn]] void refuse(const char* name, const std::string& value, std::string_view expected) {
  throw UsageError(fmt::format("init: {} is '{}'; set it to {}", name, value, expected));
}

std::optional<int> read_number(const Environment& environment, const char* name, int least, int most = INT_MAX) {
  const auto text = environment(name);
  if (text.empty()) return std::nullopt;
  const auto number = parse_integer<int>(trim(text));
  if (!number || *number < least || *number > most) {
    refuse(name, text,
           fmt::format("a whole number from {}{}", least, most == INT_MAX ? " up" : fmt::format(" to {}", most)));
  }
  return number;
}

Rendezvous read_rendezvous(const Environment& environment) {
  std::vector<std::string> present;
  std::vector<std::string> missing;
  for (const char* name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    (environment(name).empty() ? missing : present).emplace_back(name);
  }
  if (present.empty() && !environment("LOCAL_RANK").empty()) present.emplace_back("LOCAL_RANK");
  if (present.empty()) return {};
  if (!missing.empty()) {
    throw UsageError(
        fmt::format("init: {}{} not set, although {}{}; start the program with ddplaunch, set what is missing, or "
                    "unset the rest to run alone",
                    join(missing, ", "), missing.size() == 1 ? " is" : " are", join(present, ", "),
                    present.size() == 1 ? " is" : " are"));
  }
  const int size = *read_number(environment, "WORLD_SIZE", 1);
  return {.host = std::string(trim(environment("MASTER_ADDR"))),
          .port = static_cast<std::uint16_t>(*read_number(environment, "MASTER_PORT", 1, 65535)),
          .rank = *read_number(environment, "RANK", 0, size - 1),
          .size = size,
          .rank_0_hosts = environment("TORCHELASTIC_USE_AGENT_STORE") != "True"};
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
  const auto text = environment("DDP_TIMEOUT");
  if (text.empty()) return std::nullopt;
  const auto digits = trim(text);
  const char* last = digits.data() + digits.size();
  double seconds = 0;
  const auto [end, error] = std::from_chars(digits.begin(), last, seconds);
  if (error != std::errc{} || end != last || !(seconds > 0)) refuse("DDP_TIMEOUT", text, "a number of seconds above 0");
  const std::chrono::duration<double> timeout(seconds);
  return timeout > kLongestTimeout ? kLongestTimeout : std::chrono::ceil<std::chrono::milliseconds>(timeout);
}

Backend read_host_backend(const Environment& environment, std::optional<Backend> option) {
  const auto text = option ? std::string(ddp::to_string(*option)) : environment("DDP_HOST_BACKEND");
  if (text.empty()) return Backend::none;
  for (const auto backend : {Backend::shared_memory, Backend::gloo}) {
    if (to_lower(trim(text)) == ddp::to_string(backend)) return backend;
  }
  refuse(option ? "Options::host_backend" : "DDP_HOST_BACKEND", text, "shared_memory or gloo");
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

Settings read_settings(const Environment& environment, const std::optional<Rendezvous>& rendezvous,
                       const Options& options) {
  Settings settings{.rendezvous = rendezvous ? valid(*rendezvous) : read_rendezvous(environment)};
  if (const auto timeout = options.timeout ? options.timeout : read_timeout(environment)) {
    settings.timeout = valid_timeout(*timeout);
  }
  settings.host_backend = read_host_backend(environment, options.host_backend);
  settings.check_calls =
      options.check_calls ? *options.check_calls : read_number(environment, "DDP_CHECK_CALLS", 0, 1) == 1;
  settings.device = read_number(environment, "DDP_DEVICE", 0);
  settings.local_rank = read_number(environment, "LOCAL_RANK", 0).value_or(settings.rendezvous.rank);
  settings.node = environment("GROUP_RANK");
  settings.attempt = environment("DDP_ATTEMPT");
  if (settings.attempt.empty()) settings.attempt = environment("TORCHELASTIC_RESTART_COUNT");
  if (settings.attempt.empty()) settings.attempt = "0";
  settings.nccl_host_id = environment("NCCL_HOSTID");
  settings.nccl_shares_gpus = parse_integer<int>(trim(environment("NCCL_MULTI_RANK_GPU_ENABLE"))).value_or(0) != 0;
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
    const auto obstacle = elsewhere.empty() ? fmt::format("{} for Gloo", name_ranks(wanting(Backend::gloo)))
                                            : fmt::format("{} is not on the node of {}",
                                                          rank_table.name({elsewhere[0]}), rank_table.name({0}));
    return {.problem = fmt::format(
                "{} asked for shared memory, but {}; leave DDP_HOST_BACKEND and Options::host_backend unset",
                name_ranks(ranks), obstacle)};
  }
  if (const auto ranks = ranks_where(rank_table, [](const RankInfo& m) { return !m.has_gloo; }); !ranks.empty()) {
    return {.problem = fmt::format(
                "{}, but ddp was built without it on {}; install Gloo (libgloo-dev), then build ddp again",
                elsewhere.empty() ? "Gloo was asked for" : "host memory across nodes needs Gloo", name_ranks(ranks))};
  }
  return {rank_table.size() == 1 ? Backend::local : Backend::gloo};
}

Choice choose_device_backend(const RankTable& rank_table) {
  for (const auto find_problem : {find_missing_gpu, find_version_conflict, find_shared_gpu}) {
    if (auto problem = find_problem(rank_table); !problem.empty()) return {.problem = std::move(problem)};
  }
  return {Backend::nccl};
}

}  // namespace ddp::detail
