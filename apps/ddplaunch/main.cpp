#include <cstdio>

#include "apps/ddplaunch/commands/entry_points.hpp"
#include "apps/ddplaunch/flags/job_options.hpp"
#include "apps/ddplaunch/manual/manual.hpp"
#include "apps/ddplaunch/shim/shim_folder.hpp"
#include "apps/ddplaunch/shim/stand_in.hpp"
#include "launcher/agent/run.hpp"
#include "launcher/events/final_message.hpp"
#include "launcher/spec/launch_error.hpp"
#include "launcher/spec/secret_source.hpp"
#include "launcher/ssh/ssh.hpp"

namespace {

using namespace ddp;
using namespace ddp::cli;
using namespace ddp::launcher;

int launch(const Options& options, const Environment& environment, const std::optional<std::string>& secret_variable,
           std::span<char*> argv) try {
  if (names_hosts(options)) return run_on_hosts(options, environment, secret_variable.has_value(), DDP_VERSION);
  auto spec = make_job_spec(options, environment);
  adopt_secret(options, secret_variable, spec);
  return spec.dry_run ? dry_run(std::move(spec), environment) : run_job(std::move(spec), environment, argv);
} catch (const std::exception& error) {
  if (const auto log = options.get("termination-log"))
    write_termination_log(log->text, FinalMessage::refusal(error.what()).text);
  throw;
}

int run_launcher(const std::vector<std::string>& arguments, const Environment& environment,
                 const std::optional<std::string>& secret_variable, std::span<char*> argv) {
  const auto options = parse_command_line(arguments, environment);
  if (options.is_on("help")) return print(help_text());
  if (options.is_on("version")) return print("ddplaunch " DDP_VERSION "\n");
  if (const auto shell = options.get("print-completion")) return print(completion_script(shell->text));
  return launch(options, environment, secret_variable, argv);
}

int run(std::span<char*> argv) {
  if (const auto folder = linking_shim()) run_hidden_torchrun(*folder, argv);
  const auto secret_variable = take_secret_variable();
  const auto environment = Environment::of_this_process();
  const std::vector<std::string> arguments(argv.begin() + (argv.empty() ? 0 : 1), argv.end());
  const auto command = arguments.empty() ? "" : arguments.front();
  const std::vector<std::string> after_command(arguments.begin() + (arguments.empty() ? 0 : 1), arguments.end());
  if (command == "status" || command == "serve") {
    const auto words = parse_command(command, after_command);
    if (words.is_on("help")) return print(help_text(command));
    return command == "status" ? run_status(words, secret_variable) : run_serve(words, secret_variable);
  }
  if (command == "--restart" || (command == "restart" && !is_a_program(command, environment))) {
    const auto words = parse_command("restart", after_command);
    return words.is_on("help") ? print(help_text("restart")) : run_restart(words, secret_variable);
  }
  if (command == "doctor") return run_doctor(after_command, environment, secret_variable, argv);
  if (command == ssh::kAsRelay) return run_as_relay(environment, DDP_VERSION, argv);
  if (command == "--shim" || (command == "shim" && !is_a_program(command, environment)))
    return run_shim(after_command, environment, secret_variable);
  if (command == kAsForwarder) return run_as_forwarder(after_command);
  if (command == kAsTorchrun) {
    mark_shims_used(environment);
    const auto outside = outside_the_shim(environment);
    return run_launcher(with_torchrun_defaults(after_command, outside), outside, secret_variable, argv);
  }
  return run_launcher(arguments, environment, secret_variable, argv);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv, static_cast<std::size_t>(argc)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ddplaunch: error: %s\n", error.what());
    return LaunchError::exit_status(error);
  }
}
