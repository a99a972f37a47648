#include "apps/ddplaunch/flags/job_options.hpp"

#include <algorithm>
#include <cstdio>

#include "base/net/abstract_name.hpp"
#include "base/text.hpp"
#include "launcher/events/events.hpp"
#include "launcher/scheduler/detection.hpp"
#include "launcher/scheduler/host_exchange.hpp"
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

bool is_loopback_name(const std::string& host) {
  const auto address = net::Address::parse(host);
  return host == "localhost" || (address && address->is_loopback());
}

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

/// One of those with which PyTorch's client refuses a store in plain text, such as ours.
std::optional<std::string> store_tls_variable(const Environment& environment) {
  for (const auto& [name, value] : environment.variables()) {
    if (name.starts_with("TORCH_TCPSTORE_TLS_") && !value.empty() && value != "0") return name;
  }
  return std::nullopt;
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
    for (const auto& item : options_.get("rdzv-conf").value_or(Setting{}).items()) read_conf_item(item.unquoted());
    const bool alone_on_purpose =
        options_.is_on("standalone") || (options_.get("nnodes") && spec_.rules.max_nodes == 1);
    if (!alone_on_purpose) find_step();
    const auto slurms_name = step_ && step_->is_slurm() ? environment_.non_empty("SLURMD_NODENAME") : std::nullopt;
    spec_.node.name = slurms_name.value_or(net::host_name());
    if (step_) adopt_step();
    read_node_rank();
    if (spec_.rules.max_nodes == 1) {
      read_single_node_endpoint();
    } else {
      read_shared_endpoint();
    }
    read_job_id();
    if (is_host_) spec_.endpoint.hosting = *is_host_ ? Hosting::always : Hosting::never;
    const auto tls = store_tls_variable(environment_);
    if (tls) spec_.notices.push_back(Notice::info("rank 0 hosts the store, since {} asks for TLS", *tls));
    spec_.endpoint.launcher_hosts_store = !tls && environment_.get("TORCH_DISABLE_SHARE_RDZV_TCP_STORE") != "1";
    spec_.store_has_tls = tls.has_value();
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

  bool names_endpoint() const { return options_.get("rdzv-endpoint") || options_.get("master-addr"); }

  void find_step() {
    const bool places_nodes = options_.get("nnodes") && (names_endpoint() || options_.get("node-rank"));
    auto [step, if_alone] = detect_step(environment_, options_.program(), places_nodes);
    step_ = std::move(step);
    if (if_alone && spec_.rules.max_nodes == 1) spec_.notices.push_back({Notice::Level::warning, *if_alone});
    if (!step_ || step_->is_slurm()) return;
    if (step_->one_task_per_node) claim_node();
    if (step_->nodes.empty()) find_hosts();
    if (step_->task != 0) return;
    spec_.notices.push_back(Notice::info("the {} launchers of {} form one job; --standalone would keep each alone",
                                         step_->task_count, step_->starter));
  }

  void claim_node() {
    auto claim = net::AbstractName(fmt::format("ddplaunch-node-{:016x}-{}", stable_hash(step_->name), step_->task))
                     .bind(SOCK_DGRAM);
    step_->scheduler.is_extra_task = !claim && errno == EADDRINUSE;
    step_->scheduler.presence.push_back(std::make_shared<UniqueFd>(std::move(claim)));
  }

  void find_hosts() {
    if (step_->placement.node_count == 1) {
      step_->nodes = {"127.0.0.1"};
    } else if (options_.is_on("dry-run") || step_->scheduler.is_extra_task) {
      step_->nodes = {"first-node"};  // The others would have gone before this one had seen them.
    } else if (!names_endpoint()) {
      const auto exchange = std::make_shared<HostExchange>(*step_, environment_);
      step_->place(exchange->await_hosts(spec_.rules.join_timeout, [](const Notice& notice) {
        std::fprintf(stderr, "ddplaunch: %s\n", console_text(notice).text.c_str());
      }));
      step_->scheduler.presence.push_back(exchange);
    }
  }

  /// Each task of the step is one member of the job, whether it has a machine to itself or not.
  void adopt_step() {
    auto& rules = spec_.rules;
    const auto nnodes = options_.get("nnodes");
    const int nodes = step_->placement.node_count;
    spec_.scheduler = step_->scheduler;
    if (nnodes && step_->task_count < rules.min_nodes) {  // The job spans several steps.
      if (!names_endpoint()) {
        nnodes->reject("is more than this step's {}; leave the flag out, or give --rdzv-endpoint",
                       count_of(step_->task_count, "task"));
      }
      step_.reset();
      return;
    }
    if (step_->task_count > nodes) {
      if (nnodes && spec_.workers.fixed > 1 && rules.max_nodes < step_->task_count) {
        throw LaunchError("{} started {} launchers on {}, and each would start {} workers. {}", step_->starter,
                          step_->task_count, count_of(nodes, "node"), spec_.workers.fixed,
                          step_->is_slurm() ? "Add --ntasks-per-node=1 to srun." : "Start one on each node.");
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
      if (!has_join_timeout_) rules.join_timeout = kStaticJoinTimeout;
      rules.elective = false;
    }
    if (!setting) return;
    const int rank = setting->integer(0, protocol::kMaxNodes);
    if (options_.is_on("standalone")) {
      if (rank != 0) note_no_effect(spec_, *setting, "--standalone runs on this node alone");
    } else if (spec_.scheduler && spec_.scheduler->placement) {
      note_no_effect(spec_, *setting, "with several tasks on a node, ranks follow the tasks'");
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
    if (step_ && step_->placement.node_count > 1 && is_loopback_name(named.host)) {
      spec_.notices.push_back(Notice::warning(
          "the endpoint {} is loopback, which cannot join a job of {} nodes. Leave it out, or name the first node.",
          named.host, step_->placement.node_count));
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
    if (id && id->text.size() > kLongestJobId) id->reject("is longer than {} bytes", kLongestJobId);
    if (id && !protocol::survives_encoding(id->text)) id->reject("is not valid UTF-8");
    if (id) {
      spec_.endpoint.job = id->text;
    } else if (step_ && (!spec_.rules.replaceable || !names_endpoint())) {  // Nobody outside the step is expected.
      spec_.endpoint.job = step_->name;
    } else {
      spec_.endpoint.job = spec_.rules.max_nodes == 1 ? random_name(12) : std::string(kDefaultJobId);
    }
  }

  void read_conf_item(const Setting& item) {
    if (item.text.empty()) return;
    const auto equals = item.text.find('=');
    if (equals == std::string::npos) item.reject("is not of the form KEY=VALUE");
    const auto key = item.part(item.text.substr(0, equals)).unquoted().text;
    const Setting value{item.part(item.text.substr(equals + 1)).unquoted().text,
                        fmt::format("{} in {}", key, item.source)};
    auto& rules = spec_.rules;
    if (key == "join_timeout" || key == "timeout") {
      if (key == "join_timeout" || !has_join_timeout_) rules.join_timeout = value.duration();
      has_join_timeout_ = true;
    } else if (key == "last_call_timeout") {
      rules.last_call = value.duration();
    } else if (key == "close_timeout") {
      spec_.endpoint.close_timeout = value.duration();
    } else if (key == "keep_alive_interval") {
      rules.keep_alive_interval = std::min<Duration>(value.duration(), protocol::kLongestKeepAliveInterval);
      if (rules.keep_alive_interval < protocol::kShortestKeepAliveInterval)
        value.reject("is too short; give at least 0.01");
    } else if (key == "keep_alive_max_attempt") {
      rules.keep_alive_attempts = std::min(value.integer(1), protocol::kMostKeepAliveAttempts);
    } else if (key == "is_host") {
      is_host_ = value.boolean();
    } else if (key == "heartbeat_timeout" || key == "read_timeout") {
      value.duration();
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
  std::optional<Step> step_;  // Set only if the step holds the whole job.
  bool has_join_timeout_ = false;
  std::optional<bool> is_host_;
};

}  // namespace

HostAndPort read_host_and_port(const Setting& setting) {
  const auto text = trim(setting.text);
  auto host_end = text.starts_with('[') ? text.find(']') + 1 : std::min(text.find(':'), text.size());
  if (!text.starts_with('[') && std::ranges::count(text, ':') > 1) host_end = text.size();
  std::string host(text.starts_with('[') && host_end > 1 ? text.substr(1, host_end - 2) : text.substr(0, host_end));
  const auto rest = text.substr(host_end);
  const bool is_name = !host.empty() && host.find_first_of(" \t/,:[]@") == std::string::npos;
  if (host.empty() && rest.starts_with(':'))
    setting.reject("lacks its host, as an unset shell variable would leave it");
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
  if (!spec.endpoint.secret || spec.endpoint.launcher_hosts_store || spec.store_has_tls) return;
  spec.notices.push_back(Notice::warning(
      "the secret does not guard the store, since rank 0 hosts it; unset TORCH_DISABLE_SHARE_RDZV_TCP_STORE"));
}

void note_no_effect(JobSpec& spec, const Setting& setting, std::string_view because) {
  spec.notices.push_back(Notice::info("{} has no effect: {}", setting.source, because));
}

}  // namespace ddp::cli
