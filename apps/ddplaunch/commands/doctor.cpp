// The doctor runs itself: to load the driver where a hang can be survived, and as the worker of a job.

#include "apps/ddplaunch/commands/entry_points.hpp"

#include <algorithm>
#include <csignal>
#include <fstream>

#include "apps/ddplaunch/flags/job_options.hpp"
#include "apps/ddplaunch/manual/manual.hpp"
#include "base/files.hpp"
#include "launcher/agent/run.hpp"
#include "launcher/doctor/check.hpp"
#include "launcher/doctor/peers.hpp"
#include "launcher/scratch/scratch_folder.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;

constexpr const char* kAsGpuCheck = "--as-gpu-check";
constexpr const char* kAsCudaCheck = "--as-cuda-check";
constexpr const char* kAsWorker = "--as-worker";
constexpr const char* kCollectives = "--collectives";
constexpr Duration kSlowDriver = 3s;
constexpr Duration kDriverTimeout = 60s;
constexpr Duration kJoinTimeout = 120s;

void extend(Checks& checks, Checks more) { std::ranges::move(more, std::back_inserter(checks)); }

std::string own_binary() { return read_link("/proc/self/exe"); }

/// Runs checks that load the driver in a child, since they may hang or crash.
Checks check_in_child(const char* flag, const std::string& subject, const Environment& environment) {
  Subprocess subprocess({own_binary(), "doctor", flag}, environment);
  if (!subprocess.await(Clock::now() + kSlowDriver).status)
    std::fputs("ddplaunch: waiting for the NVIDIA driver\n", stderr);
  const auto result = subprocess.await(Clock::now() + kDriverTimeout - kSlowDriver);
  auto checks = decode_checks(result.out);
  if (!result.success()) {
    checks.push_back({Check::Level::problem, subject, "asking it failed: " + why_it_failed(result, kDriverTimeout),
                      "see whether nvidia-smi works, and reboot the node if it does not"});
  }
  return checks;
}

Checks check_node(const Environment& environment) {
  auto checks = check_in_child(kAsGpuCheck, "Driver", environment);
  if (gpu_count(checks) > 0) extend(checks, check_in_child(kAsCudaCheck, std::string(kCuda), environment));
  checks.push_back({Check::Level::fact, "ddplaunch", DDP_VERSION});
  extend(checks, check_python(environment, checks));
  extend(checks, check_network(environment));
  extend(checks, check_resources());
  return checks;
}

/// `file` holds this node's checks, and then the job's.
int be_worker(const std::string& file, bool collectives, const Environment& environment) {
  auto facts = decode_checks(read_file(file));
  std::erase_if(facts, [](const Check& check) { return check.level != Check::Level::fact; });
  Peers peers(environment);
  Checks checks;
  if (peers.size() > 1) {
    checks = {{Check::Level::ok, "Rendezvous",
               fmt::format("{} met, and reach the store at {}", count_of(peers.size(), "launcher"),
                           environment.get("MASTER_ADDR").value_or(""))}};
    extend(checks, check_agreement(peers, facts));
    extend(checks, check_reach(peers, environment));
  }
  if (collectives) {
    const auto self = own_binary();
    const Environment search(
        {{"PATH", fmt::format("{}:{}", self.substr(0, self.rfind('/')), environment.get("PATH").value_or(""))}});
    extend(checks, check_collectives(peers, environment, self, find_on_path("ddp-bench", search).value_or(""), facts));
  }
  return std::ofstream(file) << encode_checks(checks) << std::flush ? 0 : 1;
}

/// Where the checks pass to the job's worker and back.
class CheckFolder {
 public:
  explicit CheckFolder(const Environment& environment) : folder_(choose_scratch_path(environment)) {
    try {
      folder_.make();
    } catch (const std::system_error& error) {
      throw LaunchError(1, "cannot create {}: {}; set TMPDIR", path(), error.code().message());
    }
  }
  CheckFolder(CheckFolder&&) = delete;
  ~CheckFolder() { folder_.remove(); }

  const std::string& path() const { return folder_.path(); }

 private:
  PrivateFolder folder_;
};

Checks check_job(JobSpec spec, const Checks& own, bool collectives, const Environment& environment,
                 std::span<char*> argv) {
  const CheckFolder folder(environment);
  const auto file = folder.path() + "/checks";
  if (!(std::ofstream(file) << encode_checks(own) << std::flush))
    throw LaunchError(1, "cannot write {}; set TMPDIR", file);
  spec.program = {.name = "doctor", .executable = own_binary(), .command = {"ddplaunch", "doctor", kAsWorker, file}};
  if (collectives) spec.program.command.emplace_back(kCollectives);
  spec.workers = {WorkerCount::Rule::fixed};
  spec.gpus.mode = gpu::BindMode::none;
  spec.endpoint.launcher_hosts_store = true;
  spec.hang.warning.reset();
  spec.python_stacks = false;
  spec.output.log_dir = "/dev/null";
  spec.output.verbosity = Verbosity::warning;
  spec.stop_signals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  const int status = run_job(std::move(spec), environment, argv);
  if (status > 128) throw LaunchError(status, "the checks were interrupted");
  if (status == 0) return decode_checks(read_file(file));
  return {{Check::Level::problem, "Rendezvous", "the nodes did not meet, for the reason above",
           "run the same line on every node, and open the endpoint's port between them"}};
}

}  // namespace

int run_doctor(std::vector<std::string> arguments, const Environment& environment,
               const std::optional<std::string>& secret_variable, std::span<char*> argv) {
  const bool collectives = std::erase(arguments, kCollectives) > 0;
  if (arguments.size() == 2 && arguments[0] == kAsWorker) return be_worker(arguments[1], collectives, environment);
  if (arguments.size() == 1 && arguments[0] == kAsGpuCheck) return print(encode_checks(check_gpus(environment)));
  if (arguments.size() == 1 && arguments[0] == kAsCudaCheck) return print(encode_checks({check_cuda()}));
  const auto options = parse_command_line(arguments, environment);
  if (options.is_on("help")) return print(help_text("doctor"));
  JobSpec spec;
  read_rendezvous(options, environment, spec);
  adopt_secret(options, secret_variable, spec);
  if (!contains(options.get("rdzv-conf").value_or(Setting{}).text, "timeout")) spec.rules.join_timeout = kJoinTimeout;

  // A scheduler puts all nodes' output together, so all but the first say only what is wrong with them.
  const bool is_echo = spec.node.scheduler_order.value_or(0) != 0;
  auto checks = check_node(environment);
  auto shown = checks;
  if (is_echo) std::erase_if(shown, [](const Check& check) { return check.level < Check::Level::warning; });
  if (!shown.empty()) print(fmt::format("Node {}\n{}", printable(spec.node.name), checks_text(shown)));
  if (spec.rules.max_nodes > 1 || collectives) {
    const auto of_job = check_job(std::move(spec), checks, collectives, environment, argv);
    if (!is_echo) print("\nJob\n" + checks_text(of_job));
    extend(checks, of_job);
  }
  return has_problem(checks) ? 1 : 0;
}

}  // namespace ddp::cli
