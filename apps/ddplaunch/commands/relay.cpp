#include "apps/ddplaunch/commands/entry_points.hpp"

#include <algorithm>
#include <filesystem>

#include "apps/ddplaunch/flags/job_options.hpp"
#include "launcher/agent/run.hpp"
#include "launcher/ssh/forwarding.hpp"
#include "launcher/ssh/relay.hpp"

namespace ddp::cli {
namespace {

using namespace launcher;
using namespace launcher::ssh;

JobSpec host_spec(const Request& request, const Environment& environment) {
  auto values = request.flags;
  if (const int workers = request.workers[request.index]; workers > 0)
    values["nproc-per-node"] = std::to_string(workers);
  if (request.hosts.size() > 1) {
    values["node-rank"] = std::to_string(request.index);
    values["master-addr"] = request.address;
    values["master-port"] = std::to_string(request.port);
  }
  // The list of hosts decides, even where SLURM has adopted the login.
  auto spec = make_job_spec(Options(values, request.program, {}), without(environment, {"SLURM_*"}));
  spec.notices.clear();  // The terminal has shown them.
  spec.node.name = request.hosts[request.index];
  spec.endpoint.secret.emplace(request.secret);
  spec.status_needs_secret = false;
  // Like srun, the terminal shows all nodes' output, and never starts another node.
  spec.scheduler.emplace();
  spec.rules.replaceable = false;
  spec.rules.expected_names = request.hosts;
  return spec;
}

/// Python would otherwise be looked for on PATH, and be another than the user has activated.
void require_python_environment(const Environment& environment) {
  if (environment.non_empty("PYTHON_EXEC")) return;
  const char* variable = environment.non_empty("VIRTUAL_ENV") ? "VIRTUAL_ENV" : "CONDA_PREFIX";
  std::error_code ignored;
  if (const auto folder = environment.non_empty(variable); folder && !std::filesystem::is_directory(*folder, ignored)) {
    throw LaunchError(kExitNotFound,
                      "the Python environment {} ({}) is not there. Put it at the same path on every host, "
                      "or name the hosts' interpreter in PYTHON_EXEC.",
                      *folder, variable);
  }
}

}  // namespace

int run_as_relay(const Environment& login, std::string_view version, std::span<char*> argv) {
  return run_relay(login, version, [&](const Request& request, int final_message_fd) {
    if (::chdir(request.folder.c_str()) != 0) {
      throw LaunchError(1, "cannot enter {}: {}. Start from a folder that has the same path on every host.",
                        request.folder, error_text(errno));
    }
    auto forwarded = request.variables;
    forwarded["PWD"] = request.folder;
    const auto environment = host_environment(login, forwarded);
    auto spec = host_spec(request, environment);
    if (spec.program.is_script) require_python_environment(environment);
    spec.output.final_message_fd = final_message_fd;
    if (!spec.dry_run) return run_job(std::move(spec), environment, argv);
    const bool all_known = std::ranges::count(request.workers, 0) == 0;
    return dry_run(std::move(spec), environment, all_known ? request.workers : std::vector<int>());
  });
}

}  // namespace ddp::cli
