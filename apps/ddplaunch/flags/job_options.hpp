#pragma once

#include "apps/ddplaunch/flags/options.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::cli {

/// Checks every option, alone and against the others. Throws LaunchError.
launcher::JobSpec make_job_spec(const Options& options, const Environment& environment);

/// The same without `program`, which need not be on this machine.
launcher::JobSpec read_job_flags(const Options& options, const Environment& environment);

inline constexpr std::uint16_t kEndpointPort = 29400;

struct HostAndPort {
  std::string host;
  std::optional<std::uint16_t> port;
};

/// "host", "host:port", "[v6]", "[v6]:port", or a bare IPv6 address. Throws LaunchError.
HostAndPort read_host_and_port(const Setting& setting);

/// Fills in how many nodes there are, where they meet and this one's place, from the flags and, where
/// those are silent, from the scheduler. `spec.workers` must be set. Throws LaunchError.
void read_rendezvous(const Options& options, const Environment& environment, launcher::JobSpec& spec);

/// Needs `spec.python_stacks`. Throws LaunchError.
void read_checkpoints(const Options& options, const Environment& environment, launcher::JobSpec& spec);

/// Completes that with the secret in --secret-file, or else with what DDP_SECRET held. Throws LaunchError.
void adopt_secret(const Options& options, const std::optional<std::string>& variable, launcher::JobSpec& spec);

/// No setting is ignored in silence.
void note_no_effect(launcher::JobSpec& spec, const Setting& setting, std::string_view because);

}  // namespace ddp::cli
