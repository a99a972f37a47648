#include <algorithm>
#include <csignal>

#include "apps/ddplaunch/commands/entry_points.hpp"
#include "apps/ddplaunch/manual/manual.hpp"
#include "apps/ddplaunch/shim/shim_folder.hpp"
#include "apps/ddplaunch/shim/wrapped_command.hpp"
#include "launcher/spec/program.hpp"

namespace ddp::cli {
namespace {

using launcher::LaunchError;
using launcher::ProgramMode;

[[noreturn]] void reject_shim_flag(const std::string& word) {
  auto name = word.substr(0, word.find('='));
  name.erase(0, name.find_first_not_of('-'));
  std::ranges::replace(name, '_', '-');
  if (const Flag* flag = find_flag(name)) {
    throw LaunchError(
        "`ddplaunch shim` takes no --{}; set the variable instead, as in `{}={} ddplaunch shim -- COMMAND`", name,
        flag->variable(), flag->is_switch() ? "1" : flag->value);
  }
  throw LaunchError("unknown flag --{}; the command's own flags go after its name", name);
}

Environment under_the_shim(const Environment& environment, const std::string& folder,
                           const std::optional<std::string>& secret_variable) {
  auto variables = with_first(environment, "PYTHONPATH", folder).variables();
  if (secret_variable) variables["DDP_SECRET"] = *secret_variable;
  const Environment hooked(std::move(variables));
  // A tool that looks for torchrun on PATH must not find one where there was none.
  const bool has_torchrun = environment.non_empty("PATH") && launcher::find_on_path("torchrun", environment);
  return has_torchrun ? with_first(hooked, "PATH", folder) : hooked;
}

/// Empty if all is well.
std::string warning_after(const std::string& command, const ShimFolder& folder) {
  if (!folder.is_whole()) {
    return fmt::format(
        "{} was emptied while {} ran, so any later job ran under PyTorch's own torchrun. Set TMPDIR to a folder that "
        "is "
        "not cleaned.",
        folder.path(), command);
  }
  if (folder.was_used()) return {};
  return fmt::format(
      "the shim saw no call of torchrun, so ddplaunch ran nothing for {}. Tools often skip torchrun for a single "
      "device. The shim also misses calls on other machines, and from a Python that ignores or has lost PYTHONPATH.",
      command);
}

}  // namespace

bool is_a_program(const std::string& word, const Environment& environment) {
  const Options options({}, {word}, environment);
  if (options.is_on("module") || names_hosts(options)) return true;  // Only running it would tell.
  auto mode = options.is_on("no-python") ? ProgramMode::no_python : ProgramMode::detect;
  if (options.is_on("run-path")) mode = ProgramMode::python_script;
  try {
    launcher::find_program({word}, mode, environment);
    return true;
  } catch (const LaunchError&) {
    return false;
  }
}

int run_shim(std::vector<std::string> words, const Environment& environment,
             const std::optional<std::string>& secret_variable) {
  const auto first = words.empty() ? "" : words.front();
  if (first == "--help" || first == "-h") return print(help_text("shim"));
  if (first != "--" && first.starts_with('-')) reject_shim_flag(first);
  if (first == "--") words.erase(words.begin());
  if (words.empty()) throw LaunchError("no command to run, as in `ddplaunch shim -- accelerate launch train.py`");

  ExitStatus status;
  std::string warning;
  {
    const ShimFolder folder(environment);
    const auto shimmed = under_the_shim(environment, folder.path(), secret_variable);
    const auto command = launcher::find_program(words, ProgramMode::no_python, shimmed);
    status = run_wrapped(command.executable, words, shimmed, [&] { folder.remove(); });
    warning = warning_after(words.front(), folder);
  }
  ::signal(SIGPIPE, SIG_IGN);  // A closed stderr must not change the status.
  if (!warning.empty()) std::fprintf(stderr, "ddplaunch: warning: %s\n", printable(warning).c_str());
  return end_like(status);
}

}  // namespace ddp::cli
