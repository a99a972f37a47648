#include <algorithm>
#include <deque>
#include <sstream>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/doctor/peers.hpp"
#include "launcher/plan/interfaces.hpp"
#include "launcher/python/sources.hpp"
#include "launcher/spec/program.hpp"

namespace ddp::launcher {
namespace {

using Level = Check::Level;
using Words = std::vector<std::string>;

constexpr Duration kTimeout = 90s;
constexpr const char* kPeerTimeout = "30";

Words bench_command(const std::string& bench, const char* memory) {
  return {bench, "--collectives", "all_reduce", "--min-bytes", "16M", "--max-bytes",
          "16M", "--iterations",  "5",          "--memory",    memory};
}

/// Each runs a helper that prints "all_reduce bytes microseconds algbw busbw" on rank 0.
class Trials {
 public:
  Trials(Peers& peers, const Environment& environment)
      : peers_(peers), environment_(environment), network_(read_network_facts(environment)) {}

  /// Two workers on each node by itself.
  void shared_memory(const std::string& launcher, Words command) {
    command.insert(command.begin(),
                   {launcher, "--standalone", "--nproc-per-node=2", "--gpu-bind=none", "--log-dir=/dev/null"});
    auto variables = on_host("shared_memory");
    for (const auto& entry : environment_.variables()) {
      if (entry.first.starts_with("PET_")) variables[entry.first] = "";  // They are meant for the real job.
    }
    Subprocess subprocess(command, environment_, variables);
    judge("Shared memory", {2, {subprocess.await(Clock::now() + kTimeout)}}, "",
          "check that the nodes have free memory, and allow memfd_create");
  }

  /// One worker on each node, or two on a single node.
  void gloo(const std::string& subject, const Words& command) {
    judge(subject, run(command, peers_.size() == 1 ? 2 : 1, on_host("gloo")), interface_of("Gloo"),
          "open all TCP ports between the nodes, or set GLOO_SOCKET_IFNAME to a network that joins them");
  }

  /// One worker for each GPU.
  void nccl(const std::string& subject, const Words& command, int gpus) {
    const auto trial = run(command, gpus, {timeout()});
    if (trial.ranks == 0) return checks.push_back({Level::ok, subject, "not tried, as there is no GPU"});
    judge(subject, trial, interface_of("NCCL"),
          "run again with NCCL_DEBUG=WARN, and check NCCL_SOCKET_IFNAME, NCCL_IB_HCA and the firewall");
  }

  Checks checks;

 private:
  struct Trial {
    int ranks = 0;                            // On all nodes.
    std::vector<Subprocess::Result> results;  // Of this node's.
  };

  Trial run(const Words& command, int ranks_here, Environment::Variables variables) {
    Trial trial;
    int first = 0;
    for (int node = 0; const auto& count : peers_.all_gather(std::to_string(ranks_here))) {
      if (node == peers_.rank()) first = trial.ranks;
      ++node;
      trial.ranks += parse_integer<int>(count).value_or(0);
    }
    variables["WORLD_SIZE"] = std::to_string(trial.ranks);
    std::deque<Subprocess> helpers;
    for (int local_rank = 0; local_rank < ranks_here; ++local_rank) {
      variables["RANK"] = std::to_string(first + local_rank);
      variables["LOCAL_RANK"] = std::to_string(local_rank);
      helpers.emplace_back(command, environment_, variables);
    }
    const auto deadline = Clock::now() + kTimeout;
    for (Subprocess& helper : helpers) trial.results.push_back(helper.await(deadline));
    return trial;
  }

  Environment::Variables::value_type timeout() const {
    return {"DDP_TIMEOUT", environment_.non_empty("DDP_TIMEOUT").value_or(kPeerTimeout)};
  }

  Environment::Variables on_host(const char* backend) const {
    return {{"DDP_HOST_BACKEND", backend}, {"CUDA_VISIBLE_DEVICES", ""}, timeout()};
  }

  std::string interface_of(std::string_view library) const {
    const auto picks = interfaces_in_use(network_, environment_);
    return peers_.size() == 1 ? "" : " on " + std::ranges::find(picks, library, &InterfacePick::library)->interface;
  }

  void judge(const std::string& subject, const Trial& trial, const std::string& where, const char* fix) {
    std::ranges::move(peers_.merge(judge_here(subject, trial, where, fix)), std::back_inserter(checks));
  }

  static Checks judge_here(const std::string& subject, const Trial& trial, const std::string& where, const char* fix) {
    for (auto result : trial.results) {
      if (result.success()) continue;
      // Under a launcher of its own, the helper's error is followed by that one's report.
      if (const auto own = value_after(result.err, "ddp-bench:"); !own.empty()) result.err = own;
      return {{Level::problem, subject,
               fmt::format("the all-reduce failed{}: {}", where, why_it_failed(result, kTimeout)), fix}};
    }
    const auto row = trial.results.empty() ? "" : value_after(trial.results.front().out, "all_reduce ");
    double bytes = 0;
    double microseconds = 0;
    double bandwidth = 0;
    if (!(std::istringstream(row) >> bytes >> microseconds >> bandwidth >> bandwidth)) return {};
    return {{Level::ok, subject,
             fmt::format("16 MiB among {}{} took {:.3g} ms ({:.3g} GB/s on the bus)", count_of(trial.ranks, "rank"),
                         where, microseconds / 1000, bandwidth)}};
  }

  Peers& peers_;
  const Environment& environment_;
  NetworkFacts network_;
};

}  // namespace

Checks check_collectives(Peers& peers, const Environment& environment, const std::string& launcher,
                         const std::string& bench, const Checks& own_facts) {
  const auto tools = peers.all_gather(text_of(own_facts, kTorchBackends) + (bench.empty() ? "" : " ddp-bench"));
  const auto all_have = [&](std::string_view tool) {
    return std::ranges::all_of(tools, [&](const std::string& list) { return contains(list, tool); });
  };
  // Where a scheduler starts a task for each GPU, the first on the machine takes them all.
  const int gpus = environment.integer("LOCAL_RANK").value_or(0) == 0 ? gpu_count(own_facts) : 0;
  const auto torch_command = [&](const char* backend) {
    return Words{find_python(environment), "-c", std::string(kTimeAllReduceSource), backend};
  };

  Trials trials(peers, environment);
  if (all_have("gloo")) trials.gloo("PyTorch Gloo", torch_command("gloo"));
  if (all_have("nccl")) {
    trials.nccl("PyTorch NCCL", torch_command("nccl"), gpus);
  } else if (all_have("gloo")) {
    trials.checks.push_back({Level::ok, "PyTorch NCCL", "not tried, as PyTorch does not see a GPU on every node"});
  }
  if (all_have("ddp-bench")) {
    trials.shared_memory(launcher, bench_command(bench, "host"));
    if (peers.size() > 1) trials.gloo("Gloo", bench_command(bench, "host"));
    trials.nccl("NCCL", bench_command(bench, "device"), gpus);
  }
  if (!trials.checks.empty()) return trials.checks;
  return {
      {Level::problem, "Collectives", "there is nothing to test: some node has no PyTorch, and some has no ddp-bench",
       "activate the workers' Python environment on every node, or for C++ workers put ddp-bench beside ddplaunch"}};
}

}  // namespace ddp::launcher
