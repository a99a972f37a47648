#include "launcher/plan/worker_spec.hpp"

#include "launcher/plan/argument_macros.hpp"

namespace ddp::launcher {
namespace {

void show_devices(const NodePlan& plan, const std::string& list, Environment::Variables& variables) {
  variables["CUDA_VISIBLE_DEVICES"] = list;
  if (plan.follows_hip_list) variables["HIP_VISIBLE_DEVICES"] = list;
}

}  // namespace

Environment::Variables node_variables(const JobSpec& spec, const NodePlan& plan, const Environment& inherited) {
  Environment::Variables variables = {
      {"LOCAL_WORLD_SIZE", std::to_string(plan.local_world_size)},
      {"ROLE_NAME", spec.role},
      {"TORCHELASTIC_RUN_ID", spec.endpoint.job},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE", spec.stop_signals_text},
      {"TORCH_NCCL_ASYNC_ERROR_HANDLING", inherited.get("TORCH_NCCL_ASYNC_ERROR_HANDLING").value_or("1")},
  };
  if (plan.local_world_size > 1 && !inherited.get("OMP_NUM_THREADS")) variables["OMP_NUM_THREADS"] = "1";
  if (plan.needs_pci_order) variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  // A mode shows all workers the same GPUs, or each its own.
  const auto& devices = plan.slots.front().gpu.visible_devices;
  if (devices && devices == plan.slots.back().gpu.visible_devices) show_devices(plan, *devices, variables);
  return variables;
}

WorkerSpec make_worker_spec(const JobSpec& spec, const NodePlan& plan, const protocol::Assignment& assignment,
                            int index, const Environment& inherited) {
  const auto& slot = plan.slots.at(static_cast<std::size_t>(index));
  WorkerSpec worker{.rank = assignment.first_rank + index,
                    .local_rank = plan.first_local_rank + index,
                    .gpu = slot.gpu.label,
                    .arguments = spec.program.command,
                    .cpus = slot.cpus};

  // Where several launchers share a machine, workers still count machines.
  const auto placement = spec.scheduler ? spec.scheduler->placement : std::nullopt;
  const auto node_rank = std::to_string(placement ? placement->node_index : assignment.node_rank);
  auto& variables = worker.variables;
  variables = {
      {"RANK", std::to_string(worker.rank)},
      {"WORLD_SIZE", std::to_string(assignment.world_size)},
      {"LOCAL_RANK", std::to_string(spec.gpus.virtual_local_rank ? 0 : worker.local_rank)},
      {"GROUP_RANK", node_rank},
      {"NODE_RANK", node_rank},
      {"GROUP_WORLD_SIZE", std::to_string(placement ? placement->node_count : assignment.node_count)},
      {"ROLE_RANK", std::to_string(assignment.first_role_rank + index)},
      {"ROLE_WORLD_SIZE", std::to_string(assignment.role_size)},
      {"MASTER_ADDR", assignment.store_address},
      {"MASTER_PORT", std::to_string(assignment.store_port)},
      {"TORCHELASTIC_MAX_RESTARTS", std::to_string(assignment.max_restarts)},
      {"TORCHELASTIC_RESTART_COUNT", std::to_string(assignment.restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE", assignment.launcher_hosts_store ? "True" : "False"},
      {"DDP_ATTEMPT", std::to_string(assignment.attempt)},
  };
  variables.merge(node_variables(spec, plan, inherited));
  if (slot.gpu.visible_devices) show_devices(plan, *slot.gpu.visible_devices, variables);
  if (slot.gpu.ordinal) variables["DDP_DEVICE"] = std::to_string(*slot.gpu.ordinal);

  const auto macros = argument_macros(spec, worker.local_rank, variables);
  for (const auto& argument : spec.program.arguments) worker.arguments.push_back(expand_macros(argument, macros));
  return worker;
}

Command make_command(const JobSpec& spec, const WorkerSpec& worker, const Environment& inherited) {
  auto variables = inherited.variables();
  variables.erase("DDP_DEVICE");  // An outer launcher's would send every unbound worker to one GPU.
  if (spec.checkpoints) variables.erase(kCheckpointVariable);  // An earlier job's would pass for this one's.
  return {spec.program.executable,
          worker.arguments,
          Environment(variables).entries(worker.variables),
          {worker.cpus.begin(), worker.cpus.end()}};
}

}  // namespace ddp::launcher
