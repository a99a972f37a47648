#pragma once

// Which macros are replaced in the program's arguments. Hydra and OmegaConf use the same ${name} for their own.

#include "launcher/plan/macros.hpp"
#include "launcher/spec/job_spec.hpp"

namespace ddp::launcher {

/// For the worker that has these variables.
Macros argument_macros(const JobSpec& spec, int local_rank, const Environment::Variables& variables);

/// Tells where that may give the program other arguments than torchrun would, or than release 0.1.0 did.
std::vector<Notice> notices_about_macros(const JobSpec& spec);

}  // namespace ddp::launcher
