#pragma once

#include "apps/ddplaunch/command_line.hpp"
#include "rendezvous/transport/secret.hpp"

namespace ddp::cli {

/// The time that `status --profile` asks for, or nothing without that flag. Throws LaunchError.
std::optional<Duration> profile_duration(const CommandWords& words);

/// Of the job whose launcher has that socket. Returns the exit status, or throws LaunchError.
int print_profile(const std::string& socket, Duration duration, const CommandWords& words,
                  const std::optional<transport::Secret>& secret);

}  // namespace ddp::cli
