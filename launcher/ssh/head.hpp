#pragma once

#include "launcher/ssh/job_controller.hpp"

namespace ddp::launcher::ssh {

/// Runs a job on its hosts from this terminal, and returns its exit status. It only wires: the JobController decides,
/// and each SshLink talks to a host. Of `spec`, the signals, the output settings and the notices count. The streams'
/// part of the request is filled in here. Throws LaunchError if there is no ssh.
int run_head(const JobSpec& spec, JobController::Settings settings, const Environment& environment);

}  // namespace ddp::launcher::ssh
