#include <algorithm>
#include <deque>
#include <sstream>

#include "base/files.hpp"
#include "base/text.hpp"
#include "launcher/doctor/peers.hpp"
#include "launcher/plan/interfaces.hpp"

namespace ddp::launcher {
namespace {

using Level = Check::Level;

constexpr Duration kTimeout = 90s;
constexpr const char* kPeerTimeout = "30";

class Trials {
 public:
  Trials(Peers& peers, const Environment& environment, std::string bench)
      : peers_(peers), environment_(environment), bench_(std::move(bench)), network_(read_network_facts(environment)) {}

  /// Two workers on each node by itself.
  Checks shared_memory(const std::string& launcher) {
    auto command = command_for("host");
    command.insert(command.begin(),
                   {launcher, "--standalone", "--nproc-per-node=2", "--gpu-bind=none", "--log-dir=/dev/null"});
    auto variables = on_host("shared_memory");
    for (const auto& entry : environment_.variables()) {
      if (entry.first.starts_with("PET_")) variables[entry.first] = "";  // They are meant for the real job.
    }
    Subprocess subprocess(command, environment_, variables);
    return peers_.merge(judge("Shared memory", {subprocess.await(Clock::now() + kTimeout)}, "",
                              "check that the nodes have free memory, and allow memfd_create"));
  }

  /// One worker on each node.
  Checks gloo() {
    Subprocess subprocess(command_for("host"), environment_, on_host("gloo"));
    return peers_.merge(
        judge("Gloo", {subprocess.await(Clock::now() + kTimeout)}, interface_of("Gloo"),
              "open all TCP ports between the nodes, or set GLOO_SOCKET_IFNAME to a network that joins them"));
  }

  /// One worker for each GPU.
  Checks nccl(int gpus) {
    int first = 0;
    int total = 0;
    for (int rank = 0; const auto& count : peers_.all_gather(std::to_string(gpus))) {
      if (rank == peers_.rank()) first = total;
      ++rank;
      total += parse_integer<int>(count).value_or(0);
    }
    if (total == 0) return {{Level::ok, "NCCL", "not tried, as there is no GPU"}};
    std::deque<Subprocess> helpers;
    for (int gpu = 0; gpu < gpus; ++gpu) {
      helpers.emplace_back(command_for("device"), environment_,
                           Environment::Variables{{"RANK", std::to_string(first + gpu)},
                                                  {"LOCAL_RANK", std::to_string(gpu)},
                                                  {"WORLD_SIZE", std::to_string(total)},
                                                  timeout()});
    }
    std::vector<Subprocess::Result> results;
    results.reserve(helpers.size());
    const auto deadline = Clock::now() + kTimeout;
    for (Subprocess& subprocess : helpers) results.push_back(subprocess.await(deadline));
    return peers_.merge(
        judge("NCCL", results, interface_of("NCCL"),
              "run again with NCCL_DEBUG=WARN, and check NCCL_SOCKET_IFNAME, NCCL_IB_HCA and the firewall"));
  }

 private:
  std::vector<std::string> command_for(const char* memory) const {
    return {bench_, "--collectives", "all_reduce", "--min-bytes", "16M", "--max-bytes",
            "16M",  "--iterations",  "5",          "--memory",    memory};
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

  static Checks judge(const std::string& subject, const std::vector<Subprocess::Result>& results,
                      const std::string& where, const char* fix) {
    for (auto result : results) {
      if (result.success()) continue;
      // Under a launcher of its own, the helper's error is followed by that one's report.
      if (const auto own = value_after(result.err, "ddp-bench:"); !own.empty()) result.err = own;
      return {{Level::problem, subject,
               fmt::format("the all-reduce failed{}: {}", where, why_it_failed(result, kTimeout)), fix}};
    }
    // Only rank 0 prints: "# 2 ranks, ...", and then "all_reduce bytes microseconds algbw busbw errors".
    const auto row = results.empty() ? "" : value_after(results.front().out, "all_reduce ");
    double bytes = 0;
    double microseconds = 0;
    double bandwidth = 0;
    if (!(std::istringstream(row) >> bytes >> microseconds >> bandwidth >> bandwidth)) return {};
    return {
        {Level::ok, subject,
         fmt::format("16 MiB among {}{} took {:.3g} ms ({:.3g} GB/s on the bus)",
                     split(value_after(results.front().out, "#"), ',').at(0), where, microseconds / 1000, bandwidth)}};
  }

  Peers& peers_;
  const Environment& environment_;
  std::string bench_;
  NetworkFacts network_;
};

}  // namespace

Checks check_collectives(Peers& peers, const Environment& environment, const std::string& launcher,
                         const std::string& bench, int gpus) {
  const Check missing{Level::problem, "Collectives", "the helper ddp-bench is neither beside ddplaunch nor on PATH",
                      "install it there; it is built with ddplaunch"};
  if (auto lacking = peers.merge(bench.empty() ? Checks{missing} : Checks()); !lacking.empty()) return lacking;

  Trials trials(peers, environment, bench);
  auto checks = trials.shared_memory(launcher);
  if (peers.size() > 1) std::ranges::move(trials.gloo(), std::back_inserter(checks));
  // Where a scheduler starts a task for each GPU, the first on the machine takes them all.
  std::ranges::move(trials.nccl(environment.integer("LOCAL_RANK").value_or(0) == 0 ? gpus : 0),
                    std::back_inserter(checks));
  return checks;
}

}  // namespace ddp::launcher
