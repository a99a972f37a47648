#include "base/scheduler/ancestors.hpp"

#include <unistd.h>

#include "base/files.hpp"
#include "base/text.hpp"

namespace ddp {
namespace {

constexpr int kMostAncestors = 64;

std::string proc_file(std::string_view process, std::string_view name) {
  return read_file(fmt::format("/proc/{}/{}", process, name));
}

std::string parent_of(std::string_view process) { return value_after(proc_file(process, "status"), "PPid:"); }

bool has_pty_streams(std::string_view process) {
  const auto input = read_link(fmt::format("/proc/{}/fd/0", process));
  return input.starts_with("/dev/pts/") ||
         (input == "/dev/null" && read_link(fmt::format("/proc/{}/fd/1", process)) == input);
}

Environment environment_of(std::string_view process) {
  Environment::Variables variables;
  for (const auto& entry : split(proc_file(process, "environ"), '\0')) {
    if (const auto equals = entry.find('='); equals != std::string::npos)
      variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return Environment(std::move(variables));
}

}  // namespace

SlurmTask read_slurm_task(const Environment& environment) {
  if (!environment.get("SLURM_JOB_ID")) return {};
  const int pid = environment.integer("SLURM_TASK_PID").value_or(0);
  const auto task = std::to_string(pid);
  const auto command = proc_file(task, "cmdline");
  if (command.empty()) return {.has_pty_streams = has_pty_streams("self")};
  // The title of slurmstepd outlasts an exec, but hidepid hides it.
  const auto title = proc_file(parent_of(task), "cmdline");
  return {.is_this_process = pid == ::getpid(),
          .is_batch_script = contains(command, "/slurm_script") || contains(title, ".batch]"),
          .has_pty_streams = has_pty_streams(task),
          .environment = environment_of(task)};
}

std::string read_hydra_address() {
  auto process = parent_of("self");
  for (int level = 0; level < kMostAncestors && !process.empty(); ++level) {
    const auto words = split(proc_file(process, "cmdline"), '\0');
    if (words.size() > 2 && words[0].ends_with("hydra_pmi_proxy") && words[1] == "--control-port") return words[2];
    process = parent_of(process);
  }
  return {};
}

}  // namespace ddp
