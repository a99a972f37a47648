#pragma once

#include "launcher/checkpoints/save_history.hpp"
#include "launcher/events/reporter.hpp"
#include "launcher/events/run_record.hpp"
#include "launcher/output/log_folder.hpp"
#include "launcher/plan/node_plan.hpp"
#include "launcher/process/keeper.hpp"
#include "launcher/scratch/scratch_folder.hpp"

namespace ddp::launcher {

class CheckpointCatalog;

/// What lasts as long as the launcher, and outlives the agent and its attempts.
struct Context {
  const JobSpec& spec;
  const NodePlan& plan;
  const Environment& environment;
  io::EventLoop& loop;
  Keeper& keeper;
  ScratchFolder& scratch;
  Outputs& outputs;
  LogFolder& logs;
  Reporter& reporter;
  RunRecord& record;
  SaveHistory& saves;
  CheckpointCatalog* checkpoints;  ///< Null without --checkpoints.
};

}  // namespace ddp::launcher
