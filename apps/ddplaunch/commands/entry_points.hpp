#pragma once

// What main() can run, besides a job on this node. Each returns the exit status, or throws LaunchError.

#include <cstdio>
#include <span>

#include "apps/ddplaunch/command_line.hpp"
#include "base/text.hpp"
#include "launcher/spec/job_spec.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::cli {

int run_status(const CommandWords& words, const std::optional<std::string>& secret_variable);

int run_restart(const CommandWords& words, const std::optional<std::string>& secret_variable);

/// Serves until it is told to stop.
int run_serve(const CommandWords& words, const std::optional<std::string>& secret_variable);

/// `arguments` follow `ddplaunch doctor`. The exit status is 1 if it found a problem.
int run_doctor(std::vector<std::string> arguments, const Environment& environment,
               const std::optional<std::string>& secret_variable, std::span<char*> argv);

/// Whether `ddplaunch WORD` has a program to run. It then runs it, rather than a command that is newer than 0.1.0.
bool is_a_program(const std::string& word, const Environment& environment);

/// `words` follow `ddplaunch shim`. If a signal kills their command, this process dies of it too.
int run_shim(std::vector<std::string> words, const Environment& environment,
             const std::optional<std::string>& secret_variable);

/// Prints each worker's variables and command, quoted for a shell. What only the rendezvous can tell is assumed,
/// and comments say so. `workers_by_node` has every node's count, where all are known.
int dry_run(launcher::JobSpec spec, const Environment& environment, const std::vector<int>& workers_by_node = {});

bool names_hosts(const Options& options);

/// `has_secret` tells whether DDP_SECRET was set.
int run_on_hosts(const Options& options, const Environment& environment, bool has_secret, std::string_view version);

/// What --hosts has ssh start on each host: it turns the terminal's request into this node's job, and runs that.
int run_as_relay(const Environment& login, std::string_view version, std::span<char*> argv);

/// To stdout, at once.
inline int print(std::string_view text) {
  if ((!text.empty() && std::fwrite(&text.front(), text.size(), 1, stdout) != 1) || std::fflush(stdout) != 0)
    throw launcher::LaunchError(1, "cannot write to stdout: {}", error_text(errno));
  return 0;
}

}  // namespace ddp::cli
