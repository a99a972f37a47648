#include "apps/ddplaunch/flags/job_options.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "launcher/scheduler/slurm.hpp"
#include "launcher/spec/launch_error.hpp"
#include "launcher/spec/secret_source.hpp"
#include "rendezvous/protocol/codec.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;
using Hosting = transport::Endpoint::Hosting;

constexpr std::uint16_t kMasterPort = 29500;
constexpr std::size_t kLongestJobId = 256;
constexpr std::size_t kMostAlternatives = 16;
constexpr Duration kStaticJoinTimeout = 900s;

enum class Backend { unspecified, fixed_ranks, c10d };

std::uint16_t read_port(const Setting& setting) { return static_cast<std::uint16_t>(setting.integer(0, 65535)); }

Backend read_backend(const std::optional<Setting>& setting) {
  if (!setting) return Backend::unspecified;
  if (setting->text == "static") return Backend::fixed_ranks;
  if (setting->text == "c10d") return Backend::c10d;
  if (setting->text.starts_with("etcd")) {
    setting->reject(
        "is not needed: ddplaunch uses no outside service. Leave the flag out, and name one of the job's nodes in "
        "--rdzv-endpoint.");
  }
  setting->reject("is neither static nor c10d, and ddplaunch cannot load Python plug-ins; leave the flag out");
}

class RendezvousReader {
 public:
  RendezvousReader(const Options& options, const Environment& environment, JobSpec& spec)
      : options_(options),
        environment_(environment),
        spec_(spec),
        backend_(read_backend(options.get("rdzv-backend"))) {}

  void read() {
    read_node_count();
    const bool alone_on_purpose =
        options_.is_on("standalone") || (options_.get("nnodes") && spec_.rules.max_nodes == 1);
    if (!alone_on_purpose) {
      step_ = detect_slurm_step(environment_);
      if (auto warning = forgotten_srun_warning(environment_))
        spec_.notices.push_back({Notice::Level::warning, *warning});
    }
    spec_.node.name = (step_ ? environment_.non_empty("SLURMD_NODENAME") : std::nullopt).value_or(net::host_name());
    if (step_) adopt_step();
    read_node_rank();
    if (spec_.rules.max_nodes == 1) {
      read_single_node_endpoint();
    } else {
      read_shared_endpoint();
    }
    read_job_id();
    for (const auto& item : options_.get("rdzv-conf").value_or(Setting{}).items()) read_conf_item(item);
    spec_.endpoint.launcher_hosts_store = environment_.get("TORCH_DISABLE_SHARE_RDZV_TCP_STORE") != "1";
    if (const auto limit = options_.get("max-store-memory")) {
      spec_.endpoint.store_memory_limit = limit->mebibytes();
      if (!spec_.endpoint.launcher_hosts_store) note_no_effect(spec_, *limit, "rank 0 hosts the store");
    }
  }

 private:
  void read_node_count() {
    const auto nnodes = options_.get("nnodes");
    if (!nnodes) return;
    auto& rules = spec_.rules;
    const auto bounds = split(nnodes->text, ':');
    if (bounds.size() > 2) nnodes->reject("is not of the form N or MIN:MAX");
    rules.min_nodes = nnodes->part(bounds.front()).integer(1, protocol::kMaxNodes);
    rules.max_nodes = nnodes->part(bounds.back()).integer(1, protocol::kMaxNodes);
    if (rules.max_nodes < rules.min_nodes) nnodes->reject("has its MIN above its MAX");
    if (!options_.is_on("standalone")) return;
    if (rules.min_nodes > 1) nnodes->reject("contradicts --standalone, which runs on this node alone");
    rules.max_nodes = 1;
  }

  /// Each task of the step is one member of the job, whether it has a machine to itself or not.
  void adopt_step() {
    auto& rules = spec_.rules;
    const auto nnodes = options_.get("nnodes");
    const int nodes = step_->placement.node_count;
    spec_.scheduler = step_->scheduler;
    if (nnodes && step_->task_count < rules.min_nodes) {  // The job spans several steps.
      if (!options_.get("rdzv-endpoint") && !options_.get("master-addr")) {
        nnodes->reject("is more than this step's {}; leave the flag out, or give --rdzv-endpoint",
                       count_of(step_->task_count, "task"));
      }
      step_.reset();
      return;
    }
    if (step_->task_count > nodes) {
      if (nnodes && spec_.workers.fixed > 1 && rules.max_nodes < step_->task_count) {
        throw LaunchError(
            "srun started {} launchers on {}, and each would start {} workers. Add --ntasks-per-node=1 to srun.",
            step_->task_count, count_of(nodes, "node"), spec_.workers.fixed);
      }
      spec_.scheduler->placement = step_->placement;
    }
    if (!nnodes || spec_.scheduler->placement) rules.min_nodes = rules.max_nodes = step_->task_count;
    rules.replaceable = rules.min_nodes < step_->task_count || rules.max_nodes > step_->task_count;
    if (!spec_.scheduler->placement) rules.expected_names = step_->nodes;
    spec_.node.scheduler_order = step_->task;
  }

  void read_node_rank() {
    auto& rules = spec_.rules;
    const auto setting = options_.get("node-rank");
    if (backend_ == Backend::fixed_ranks || (setting && backend_ == Backend::unspecified)) {
      rules.min_nodes = rules.max_nodes;
      rules.join_timeout = kStaticJoinTimeout;
      rules.elective = false;
    }
    if (!setting) return;
    const int rank = setting->integer(0, protocol::kMaxNodes);
    if (options_.is_on("standalone")) {
      if (rank != 0) note_no_effect(spec_, *setting, "--standalone runs on this node alone");
    } else if (spec_.scheduler && spec_.scheduler->placement) {
      note_no_effect(spec_, *setting, "with several tasks on a node, ranks follow srun's");
    } else if (backend_ == Backend::c10d) {
      // Many scripts pass 0 on every node, since torchrun's c10d ignores it. A true rank 0 still gets its
      // place, as the only one left.
      if (rank != 0) spec_.node.node_rank = rank;
    } else {
      if (rank >= rules.max_nodes) setting->reject("is too high for --nnodes {}; ranks count from 0", rules.max_nodes);
      spec_.node.node_rank = rank;
      spec_.endpoint.hosting = rank == 0 ? Hosting::always : Hosting::never;
    }
  }

  std::vector<HostAndPort> listed_endpoints() const {
    const auto setting = options_.get("rdzv-endpoint");
    std::vector<HostAndPort> listed;
    if (!setting) return listed;
    for (const auto& item : setting->items()) listed.push_back(read_host_and_port(item));
    if (listed.empty()) setting->reject("names no host");
    if (listed.size() > kMostAlternatives + 1)
      setting->reject("lists more than {} hosts; a few are enough", kMostAlternatives + 1);
    return listed;
  }

  /// The endpoint, or else the master's address, with a port from either.
  HostAndPort named_endpoint() {
    const auto endpoint = options_.get("rdzv-endpoint");
    const auto address = options_.get("master-addr");
    const auto port = options_.get("master-port");
    HostAndPort named;
    if (endpoint) {
      const auto listed = listed_endpoints();
      named = listed.front();
      for (const auto& entry : listed) named.port = named.port ? named.port : entry.port;
    } else if (address) {
      named = read_host_and_port(*address);
    }
    if (endpoint && address) note_no_effect(spec_, *address, "--rdzv-endpoint is given");
    if (port && named.port) note_no_effect(spec_, *port, "the endpoint has a port");
    if (port && !named.port) named.port = read_port(*port);
    return named;
  }

  void read_single_node_endpoint() {
    auto named = named_endpoint();
    if (const auto local = options_.get("local-addr"); local && named.host.empty()) {
      named.host = read_host_and_port(*local).host;
    } else if (local) {
      note_no_effect(spec_, *local, "the job has one node");
    }
    // With these, torchrun's workers do not meet at the named port either, so many jobs can name the same one.
    if ((options_.is_on("standalone") || backend_ == Backend::c10d) && !options_.get("local-addr")) named.host.clear();
    if ((options_.is_on("standalone") || backend_ == Backend::c10d) && named.port.value_or(0) != 0) {
      spec_.notices.push_back(Notice::info("port {} is not used: a job of one node takes a free one", *named.port));
      named.port.reset();
    }
    spec_.endpoint.host = named.host.empty() ? "127.0.0.1" : named.host;
    if (named.port.value_or(0) != 0) spec_.endpoint.ports = {*named.port};
  }

  void read_shared_endpoint() {
    auto& endpoint = spec_.endpoint;
    const auto named = named_endpoint();
    if (named.port == 0) throw LaunchError("port 0 picks a free port, which other nodes cannot know; give a fixed one");
    const bool is_endpoint = options_.get("rdzv-endpoint") || backend_ == Backend::c10d;
    endpoint.host = named.host.empty() ? "127.0.0.1" : named.host;
    endpoint.ports = {named.port.value_or(is_endpoint ? kEndpointPort : kMasterPort)};
    if (step_ && named.host.empty()) {
      endpoint.host = step_->nodes.front();
      endpoint.hosting = step_->is_first_on_first_node() ? Hosting::always : Hosting::never;
      if (!named.port) endpoint.ports = step_->ports();
    }
    read_alternatives();
    if (const auto local = options_.get("local-addr")) spec_.node.chosen_address = read_host_and_port(*local).host;
  }

  /// The rest of the endpoint's list, or else the step's other nodes.
  void read_alternatives() {
    auto& endpoint = spec_.endpoint;
    const auto listed = listed_endpoints();
    if (!spec_.rules.elective || !spec_.rules.replaceable) {
      if (listed.size() > 1) {
        note_no_effect(spec_, {.source = "the rest of the endpoint's list"},
                       "no other node can come to coordinate this job");
      }
      return;
    }
    for (std::size_t index = 1; index < listed.size(); ++index) {
      const auto& [host, port] = listed[index];
      if (port == 0) options_.get("rdzv-endpoint")->reject("has a port 0, which other nodes cannot know");
      endpoint.alternatives.push_back({host, port ? std::vector{*port} : endpoint.ports});
    }
    if (!step_ || listed.size() > 1) return;
    for (const auto& node : step_->nodes) {
      if (node != endpoint.host && endpoint.alternatives.size() < kMostAlternatives)
        endpoint.alternatives.push_back({node, endpoint.ports});
    }
  }

  void read_job_id() {
    const auto id = options_.get("rdzv-id");
    const bool endpoint_named = options_.get("rdzv-endpoint") || options_.get("master-addr");
    if (id && id->text.size() > kLongestJobId) id->reject("is longer than {} bytes", kLongestJobId);
    if (id && !protocol::survives_encoding(id->text)) id->reject("is not valid UTF-8");
    if (id) {
      spec_.endpoint.job = id->text;
    } else if (step_ && (!spec_.rules.replaceable || !endpoint_named)) {  // Nobody outside the step is expected.
      spec_.endpoint.job = step_->name;
    } else {
      spec_.endpoint.job = spec_.rules.max_nodes == 1 ? random_name(12) : std::string(kDefaultJobId);
    }
  }

  void read_conf_item(const Setting& item) {
    const auto equals = item.text.find('=');
    if (equals == std::string::npos) item.reject("is not of the form KEY=VALUE");
    const auto key = item.part(item.text.substr(0, equals)).text;
    const Setting value{item.part(item.text.substr(equals + 1)).text, fmt::format("{} in {}", key, item.source)};
    auto& rules = spec_.rules;
    if (key == "join_timeout" || key == "timeout") {
      if (key == "join_timeout" || !has_join_timeout_) rules.join_timeout = value.seconds();
      has_join_timeout_ = true;
    } else if (key == "last_call_timeout") {
      rules.last_call = value.seconds();
    } else if (key == "close_timeout") {
      spec_.endpoint.close_timeout = value.seconds();
    } else if (key == "keep_alive_interval") {
      rules.keep_alive_interval = std::min<Duration>(value.seconds(), protocol::kLongestKeepAliveInterval);
      if (rules.keep_alive_interval < protocol::kShortestKeepAliveInterval)
        value.reject("is too short; give at least 0.01");
    } else if (key == "keep_alive_max_attempt") {
      rules.keep_alive_attempts = std::min(value.integer(1), protocol::kMostKeepAliveAttempts);
    } else if (key == "is_host") {
      spec_.endpoint.hosting = value.boolean() ? Hosting::always : Hosting::never;
    } else if (key == "heartbeat_timeout" || key == "read_timeout") {
      value.seconds();
      note_no_effect(spec_, value, "join_timeout and the keep_alive keys bound every wait");
    } else if (key == "store_type") {
      if (to_lower(value.text) != "tcp")
        value.reject("is not supported: nodes meet over TCP, at --rdzv-endpoint HOST:PORT");
    } else {
      const auto guess = closest_match(key, {"join_timeout", "last_call_timeout", "close_timeout",
                                             "keep_alive_interval", "keep_alive_max_attempt", "is_host"});
      spec_.notices.push_back(Notice::warning("{} is unknown and has no effect{}", value.source,
                                              guess.empty() ? "" : fmt::format("; did you mean {}?", guess)));
    }
  }

  const Options& options_;
  const Environment& environment_;
  JobSpec& spec_;
  Backend backend_;
  std::optional<SlurmStep> step_;  // Set only if the step holds the whole job.
  bool has_join_timeout_ = false;
};

}  // namespace

HostAndPort read_host_and_port(const Setting& setting) {
  const auto text = trim(setting.text);
  auto host_end = text.starts_with('[') ? text.find(']') + 1 : std::min(text.find(':'), text.size());
  if (!text.starts_with('[') && std::ranges::count(text, ':') > 1) host_end = text.size();
  std::string host(text.starts_with('[') && host_end > 1 ? text.substr(1, host_end - 2) : text.substr(0, host_end));
  const auto rest = text.substr(host_end);
  const bool is_name = !host.empty() && host.find_first_of(" \t/,:[]@") == std::string::npos;
  if ((!is_name && !net::Address::parse(host)) || (!rest.empty() && !rest.starts_with(':'))) {
    setting.reject("is not of the form HOST or HOST:PORT, with an IPv6 address in brackets");
  }
  if (rest.empty()) return {host, std::nullopt};
  return {host, read_port({std::string(rest.substr(1)), fmt::format("the port in {}", setting.source)})};
}

void read_rendezvous(const Options& options, const Environment& environment, JobSpec& spec) {
  for (const auto* flag : {"hosts", "hostfile"}) {
    if (const auto hosts = options.get(flag))
      throw LaunchError("{} only starts jobs; run this command on each host, as with `ssh HOST`", hosts->source);
  }
  RendezvousReader(options, environment, spec).read();
}

void adopt_secret(const Options& options, const std::optional<std::string>& variable, JobSpec& spec) {
  const auto file = options.get("secret-file");
  spec.endpoint.secret = read_secret(file ? std::optional(file->text) : std::nullopt, variable);
  if (!spec.endpoint.secret || spec.endpoint.launcher_hosts_store) return;
  spec.notices.push_back(Notice::warning(
      "the secret does not guard the store, since rank 0 hosts it; unset TORCH_DISABLE_SHARE_RDZV_TCP_STORE"));
}

void note_no_effect(JobSpec& spec, const Setting& setting, std::string_view because) {
  spec.notices.push_back(Notice::info("{} has no effect: {}", setting.source, because));
}

}  // namespace ddp::cli
