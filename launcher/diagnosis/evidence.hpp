#pragma once

// What is known about a worker's failure, for the rules that explain it.

#include "base/text.hpp"
#include "gpu/discovery/health.hpp"
#include "launcher/diagnosis/hook_note.hpp"
#include "launcher/diagnosis/memory.hpp"
#include "launcher/plan/node_plan.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

using protocol::Finding;

/// What a worker's GPUs went through during the attempt.
struct GpuEvidence {
  std::vector<gpu::Xid> xids;
  gpu::Usages at_start;
  gpu::Usages at_end;  ///< Its holders are all strangers.
};

struct Evidence {
  const protocol::WorkerFailure& failure;
  const JobSpec& spec;
  const NodePlan& plan;
  const gpu::WorkerGpu& gpu;
  const Environment& environment;
  std::optional<Finding> from_poll;  ///< From a look at the other ranks before they were stopped.
  MemoryEvidence memory;
  GpuEvidence gpus;
  std::string port_holder;       ///< Of busy_port().
  std::string_view stderr_tail;  ///< Much more than the failure's excerpt.
  PythonEnd python_end;
  std::string full_disks;  ///< Looked for only if may_be_full_disk().
};

/// A rule's result.
using Match = std::optional<Finding>;
/// Pieces of an error's text, in lower case.
using Signs = std::initializer_list<std::string_view>;

/// The last line of the worker's error that has one of these, in any case. Empty if there is none.
std::string line_with(const protocol::WorkerFailure& failure, Signs signs);

/// The first of these that the error has, as evidence. Empty if it has none.
std::string says(const Evidence& seen, Signs signs);

}  // namespace ddp::launcher
