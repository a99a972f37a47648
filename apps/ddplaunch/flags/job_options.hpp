#pragma once

#include "apps/ddplaunch/flags/options.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::cli {

/// Checks every option, alone and against the others. Throws LaunchError.
launcher::JobSpec make_job_spec(const Options& options, const Environment& environment);

/// The same without `program`, which need not be on this machine.
launcher::JobSpec read_job_flags(const Options& options, const Environment& environment);

}  // namespace ddp::cli
