#include "apps/ddplaunch/shim/stand_in.hpp"

#include <sys/auxv.h>

#include <bit>
#include <csignal>
#include <filesystem>

#include "apps/ddplaunch/commands/entry_points.hpp"
#include "apps/ddplaunch/shim/forwarder.hpp"
#include "apps/ddplaunch/shim/shim_folder.hpp"
#include "apps/ddplaunch/shim/wrapped_command.hpp"
#include "launcher/spec/program.hpp"

namespace ddp::cli {

std::optional<std::string> linking_shim() {
  // argv[0] is only "torchrun", as it is for a link that users made themselves.
  const auto* file = std::bit_cast<const char*>(::getauxval(AT_EXECFN));
  const std::string folder = std::filesystem::path(file != nullptr ? file : "").parent_path();
  return is_shim_folder(folder) ? std::optional(folder) : std::nullopt;
}

void run_hidden_torchrun(const std::string& folder, std::span<char*> argv) {
  const auto environment = without_shims(Environment::of_this_process(), "PATH");
  const auto torchrun = launcher::find_on_path("torchrun", environment);
  if (!torchrun) {
    throw launcher::LaunchError(launcher::kExitNotFound,
                                "PyTorch's torchrun is no longer on PATH; activate the environment that has it");
  }
  execute(*torchrun, {argv.begin(), argv.end()}, with_first(environment, "PYTHONPATH", folder));
}

Environment outside_the_shim(const Environment& environment) {
  auto variables = without_shims(without_shims(environment, "PATH"), "PYTHONPATH").variables();
  if (!environment.non_empty("PET_MACROS")) variables["PET_MACROS"] = "torchrun";
  return Environment(std::move(variables));
}

std::vector<std::string> with_torchrun_defaults(const std::vector<std::string>& arguments,
                                                const Environment& environment) {
  const auto options = parse_command_line(arguments, environment);
  std::vector<std::string> words;
  if (!names_hosts(options) && !options.get("nnodes")) words.emplace_back("--nnodes=1");
  if (!names_hosts(options) && !options.get("nproc-per-node")) words.emplace_back("--nproc-per-node=1");
  if (!options.is_on("module") && !options.is_on("no-python")) words.emplace_back("--run-path");
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

int run_as_forwarder(const std::vector<std::string>& arguments) {
  const auto target = arguments.size() == 1 ? parse_integer<pid_t>(arguments.front()) : std::nullopt;
  if (!target || *target <= 1) throw launcher::LaunchError("{} is only for `ddplaunch shim` itself", kAsForwarder);
  forward_signals(STDIN_FILENO, *target);
  ::kill(*target, SIGTERM);
  return 0;
}

}  // namespace ddp::cli
