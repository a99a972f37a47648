#pragma once

#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// What the job's other nodes are told of this one's user and command. It may wait a second for the user's name.
protocol::Workload describe_workload(const JobSpec& spec);

}  // namespace ddp::launcher
