#include "apps/ddplaunch/commands/entry_points.hpp"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

#include "apps/ddplaunch/flags/job_options.hpp"
#include "base/files.hpp"
#include "base/unique_fd.hpp"
#include "launcher/ssh/forwarding.hpp"
#include "launcher/ssh/head.hpp"
#include "launcher/ssh/hosts.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;
using namespace launcher::ssh;
using FlagValues = std::map<std::string, std::string>;
namespace fs = std::filesystem;

constexpr std::size_t kLongestHostfile = std::size_t{16} * 1024 * 1024;
constexpr std::size_t kSecretDigits = 64;
/// Beyond --shutdown-timeout, a launcher needs time to kill its workers and to hear from the other nodes.
constexpr Duration kTimeToEnd = 15s;

/// It may be a pipe, as from `--hostfile <(...)`.
std::string read_hostfile(const Setting& path) {
  const UniqueFd file(::open(path.text.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) path.reject("cannot be opened: {}", error_text(errno));
  try {
    return read_all(file.get(), kLongestHostfile);
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_too_large) path.reject("is too long to be a hostfile");
    path.reject("cannot be read: {}", error.code().message());
  }
}

bool is_flag(const std::optional<Setting>& setting) { return setting && setting->source.starts_with("--"); }

std::vector<Host> read_hosts(const Options& options) {
  const auto list = options.get("hosts");
  const auto file = options.get("hostfile");
  if (list && file && is_flag(list) == is_flag(file))
    throw LaunchError("{} and {} both name the hosts; give one of them", list->source, file->source);
  if (list && !is_flag(file)) return parse_host_list(list->text, list->source);
  return parse_hostfile(read_hostfile(*file), file->text);
}

void reject_contradictions(const Options& options, std::size_t hosts) {
  for (const auto& [flag, why] : {std::pair{"node-rank", "hosts are ranked in the order of their list"},
                                  {"standalone", "the job runs on the hosts in the list"},
                                  {"local-addr", "it would be the same on every host; --master-addr picks the network"},
                                  {"requeue-on", "it needs srun"},
                                  {"at-time-limit", "it needs srun"}}) {
    const auto setting = options.get(flag);
    if (setting && (!find_flag(flag)->is_switch() || setting->boolean()))
      throw LaunchError("{} cannot be combined with a list of hosts: {}", setting->source, why);
  }
  if (const auto conf = options.get("rdzv-conf"); conf && contains(conf->text, "is_host"))
    conf->reject("cannot be combined with a list of hosts: the first in the list is the host");
  if (const auto nnodes = options.get("nnodes")) {
    for (const auto& bound : split(nnodes->text, ':')) {
      if (parse_integer<std::size_t>(trim(bound)) == hosts) continue;
      nnodes->reject("does not match the {} in the list; leave it out, since a job over ssh runs on exactly those",
                     count_of(static_cast<long long>(hosts), "host"));
    }
  }
}

/// Those that the hosts get as they are, and what is needed to make one job of them.
FlagValues common_flags(const Options& options, std::size_t hosts) {
  FlagValues values;
  for (const Flag& flag : flags()) {
    if (const auto setting = options.get(flag.name)) values.emplace(flag.name, setting->text);
  }
  for (const char* name : {"hosts", "hostfile", "forward-env", "secret-file"}) values.erase(name);
  values["nnodes"] = std::to_string(hosts);
  values.try_emplace("rdzv-id", random_name(12));
  if (hosts == 1) return values;
  for (const char* name : {"rdzv-endpoint", "master-addr", "master-port"}) values.erase(name);
  values["rdzv-backend"] = "static";
  return values;
}

/// Tells of bad usage before any login. What came from a variable is read from that again, to be named as such.
JobSpec check_flags(const Options& options, FlagValues values, const Environment& environment) {
  auto variables = without(environment, {"SLURM_*", "PET_*"}).variables();
  std::erase_if(values, [&](const auto& entry) {
    const auto setting = options.get(entry.first);
    return setting && !is_flag(setting) && setting->text == entry.second &&
           variables.emplace(setting->source, setting->text).second;
  });
  const Environment checked(std::move(variables));
  return with_likely_causes(options.mistakes(), [&] {
    return read_job_flags(Options(values, options.program(), checked, options.mistakes()), checked);
  });
}

void read_endpoint(const Options& options, Request& request, JobSpec& spec) {
  if (request.hosts.size() == 1) return;
  const auto named = options.get("rdzv-endpoint") ? options.get("rdzv-endpoint") : options.get("master-addr");
  const auto place = named ? read_host_and_port(*named) : HostAndPort{};
  const auto port = options.get("master-port");
  if (const auto address = options.get("master-addr"); address && options.get("rdzv-endpoint"))
    note_no_effect(spec, *address, "--rdzv-endpoint is given");
  if (port && place.port) note_no_effect(spec, *port, "the endpoint has a port");
  if (const auto backend = options.get("rdzv-backend")) note_no_effect(spec, *backend, "the hosts meet at the first");
  request.address = place.host;
  request.port = place.port ? *place.port : port ? port->integer(0, UINT16_MAX) : 0;
}

/// The flag wins over the hosts' counts, and those over PET_NPROC_PER_NODE.
std::vector<int> count_workers(const Options& options, const std::vector<Host>& hosts, JobSpec& spec) {
  const bool overridden = is_flag(options.get("nproc-per-node"));
  const int common = spec.workers.rule == WorkerCount::Rule::fixed ? spec.workers.fixed : 0;
  std::vector<int> counts;
  for (const Host& host : hosts) {
    counts.push_back(overridden ? common : host.slots.value_or(common));
    if (host.max_slots && counts.back() > *host.max_slots)
      options.get("nproc-per-node")->reject("is above the max_slots={} of {}", *host.max_slots, host.destination);
  }
  if (overridden && std::ranges::any_of(hosts, [&](const Host& host) { return host.slots && host.slots != common; }))
    spec.notices.push_back(Notice::info("--nproc-per-node replaces the counts in the list of hosts"));
  return counts;
}

std::optional<std::size_t> find_input_host(const Options& options, const JobSpec& spec,
                                           const std::vector<int>& counts) {
  if (spec.stdin_rank == kStdinToNone || spec.dry_run) return std::nullopt;
  if (spec.stdin_rank == 0 || counts.size() == 1) return 0;
  int ranks = 0;
  for (std::size_t host = 0; host < counts.size(); ++host) {
    if (counts[host] == 0 || spec.stdin_rank == kStdinToAll) {
      options.get("stdin-rank")
          ->reject("does not determine which host gets stdin; give one rank, and the hosts' numbers of workers");
    }
    ranks += counts[host];
    if (spec.stdin_rank < ranks) return host;
  }
  return std::nullopt;
}

Environment::Variables read_variables(const Options& options, const Environment& environment, JobSpec& spec) {
  std::vector<std::string> chosen;
  for (const auto& item : options.get("forward-env").value_or(Setting{}).items()) {
    // The value is not repeated, since it may be a token.
    if (contains(item.text, "=")) throw LaunchError("{} takes names only; export the values first", item.source);
    if (item.text.find('*') < item.text.size() - 1) item.reject("may have a * only at its end");
    if (item.text == "DDP_SECRET") item.reject("is never sent: the job gets a fresh secret");
    if (std::ranges::none_of(environment.variables(), [&](const auto& each) { return matches(item.text, each.first); }))
      spec.notices.push_back(Notice::warning("{}: {} is not set here", item.source, item.text));
    chosen.push_back(item.text);
  }
  auto variables = variables_to_forward(environment, chosen);
  if (environment.non_empty("CUDA_VISIBLE_DEVICES") && !variables.contains("CUDA_VISIBLE_DEVICES")) {
    spec.notices.push_back(
        Notice::warning("CUDA_VISIBLE_DEVICES is not sent to the hosts; use --gpus, or --forward-env"));
  }
  return variables;
}

/// By the shell's name for it, since the links on the way may lead elsewhere on other machines.
std::string current_folder(const Environment& environment) {
  std::error_code error;
  if (const auto named = environment.get("PWD"); named && named->starts_with('/') && fs::equivalent(*named, ".", error))
    return *named;
  const auto path = fs::current_path(error);
  if (error) throw LaunchError(1, "cannot tell the current folder: {}", error.message());
  return path;
}

std::string dry_run_heading(const Request& request) {
  std::vector<std::string> names;
  for (const auto& variable : request.variables) names.push_back(variable.first);
  auto text = fmt::format("# In {}, and with this terminal's {}.", request.folder, join(names, ", "));
  std::ranges::replace(text, '\n', ' ');
  return text + '\n';
}

}  // namespace

bool names_hosts(const Options& options) { return options.get("hosts") || options.get("hostfile"); }

int run_on_hosts(const Options& options, const Environment& environment, bool has_secret, std::string_view version) {
  const auto hosts = read_hosts(options);
  reject_contradictions(options, hosts.size());
  Request request{.secret = random_name(kSecretDigits),
                  .folder = current_folder(environment),
                  .flags = common_flags(options, hosts.size()),
                  .program = options.program()};
  for (const Host& host : hosts) request.hosts.push_back(host.destination);

  auto spec = check_flags(options, request.flags, environment);
  if (const auto file = options.get("secret-file"); file || has_secret)
    note_no_effect(spec, file.value_or(Setting{.source = "DDP_SECRET"}), "a job over ssh gets a fresh secret");

  read_endpoint(options, request, spec);
  request.workers = count_workers(options, hosts, spec);
  request.variables = read_variables(options, environment, spec);
  request.time_to_stop = spec.shutdown_timeout + kTimeToEnd;
  if (spec.dry_run) print(dry_run_heading(request));
  return run_head(spec,
                  {.request = request,
                   .input_host = find_input_host(options, spec, request.workers),
                   .version = std::string(version),
                   .token = random_name(16),
                   .login_timeout = spec.rules.join_timeout,
                   .ping_interval = spec.rules.ping_interval(),
                   .silence_limit = spec.rules.longest_lease()},
                  environment);
}

}  // namespace ddp::cli
