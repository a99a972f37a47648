#pragma once

// A Finding has one form in every JSON text. For source files only: this is slow to compile.

#include "base/json.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::protocol {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, rule, cause, evidence, remedy, likely)

}  // namespace ddp::protocol
