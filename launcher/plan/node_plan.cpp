#include "launcher/plan/node_plan.hpp"

#include <algorithm>
#include <numeric>

#include "launcher/plan/argument_macros.hpp"
#include "launcher/spec/launch_error.hpp"

namespace ddp::launcher {
namespace {

using gpu::BindMode;

constexpr std::size_t kLongestGpuList = 40;

/// ROCm reads HIP_VISIBLE_DEVICES in place of CUDA_VISIBLE_DEVICES. Some sites set it on NVIDIA's machines too.
bool follows_hip_list(const Machine& machine, const Environment& environment) {
  return !machine.inventory.has_driver && environment.non_empty("HIP_VISIBLE_DEVICES");
}

/// Both count within the GPUs that ROCR_VISIBLE_DEVICES leaves, which therefore stays as it is.
std::optional<std::string> inherited_gpu_list(const Machine& machine, const Environment& environment) {
  if (follows_hip_list(machine, environment)) return environment.get("HIP_VISIBLE_DEVICES");
  auto list = environment.get("CUDA_VISIBLE_DEVICES");
  const auto outer = environment.non_empty("ROCR_VISIBLE_DEVICES");
  if (list || !outer || machine.inventory.has_driver) return list;
  auto positions = split(*outer, ',');
  for (std::size_t position = 0; position < positions.size(); ++position)
    positions[position] = std::to_string(position);
  return join(positions, ",");
}

class Planner {
 public:
  Planner(const JobSpec& spec, const Machine& machine, const Environment& environment)
      : spec_(spec),
        machine_(machine),
        inherited_(inherited_gpu_list(machine, environment)),
        order_(environment.get("CUDA_DEVICE_ORDER")),
        nccl_may_share_(environment.integer("NCCL_MULTI_RANK_GPU_ENABLE").value_or(0) != 0),
        visible_(gpu::visible_gpus(machine.inventory, inherited_, order_)) {
    if (spec.scheduler && spec.scheduler->placement) placement_ = *spec.scheduler->placement;
    plan_.follows_hip_list = follows_hip_list(machine, environment);
    plan_.notices = notices_about_macros(spec);
  }

  NodePlan plan() {
    for (const auto& text : machine_.inventory.problems) warn(text);
    for (const auto& text : visible_.warnings) warn(text);
    allow_for_unlike_gpus();
    choose_gpus();
    check_task_binding();
    const int workers = count_workers();
    plan_.slots.resize(static_cast<std::size_t>(workers));
    plan_.first_local_rank = placement_.task_on_node * workers;
    plan_.local_world_size = placement_.tasks_on_node * workers;
    bind();
    check_cpu_binding();
    check_for_mpi();
    plan_.gpus = gpus_;
    for (const auto& each : gpus_) {
      if (each.device) plan_.devices.push_back(*each.device);
    }
    plan_.gpu_usage = machine_.inventory.usage;
    return std::move(plan_);
  }

 private:
  void warn(std::string text) { plan_.notices.push_back({Notice::Level::warning, std::move(text)}); }
  int gpu_count() const { return static_cast<int>(gpus_.size()); }

  /// Under torchrun, a script's rank 0 gets the GPU that CUDA takes for the fastest. NVML cannot tell which that is, so
  /// the flags that need to know each worker's device keep to NVML's order.
  void allow_for_unlike_gpus() {
    if (inherited_ || spec_.gpus.list || !gpu::are_unlike(machine_.inventory.devices)) return;
    auto warning = gpu::describe_unlike(machine_.inventory);
    if (spec_.program.is_script && !spec_.gpus.numa && order_ != "PCI_BUS_ID") {
      visible_ = gpu::in_cudas_order(machine_.inventory);
      plan_.devices = machine_.inventory.devices;
      warning += " Without it, CUDA numbers them with the fastest first, as under torchrun.";
    }
    if (spec_.gpus.mode != BindMode::none) warn(std::move(warning));
  }

  void choose_gpus() {
    positions_.resize(visible_.gpus.size());
    std::iota(positions_.begin(), positions_.end(), std::size_t{0});
    if (spec_.gpus.list) positions_ = gpu::select_gpus(visible_.gpus, *spec_.gpus.list);
    for (const auto position : positions_) gpus_.push_back(visible_.gpus[position]);
  }

  /// Finds out whether the tasks on this machine share one list of GPUs.
  void check_task_binding() {
    sharers_ = placement_.tasks_on_node;
    if (sharers_ == 1 || gpus_.empty()) return;
    const auto& scheduler = *spec_.scheduler;
    if (!scheduler.binds_gpus_per_task && std::ssize(visible_.gpus) >= scheduler.gpus_on_node.value_or(0)) return;
    sharers_ = 1;
    if (placement_.task_on_node != 0) return;
    warn(fmt::format(
        "srun gave each task GPUs of its own, which hides them from each other and breaks NCCL between them. Use `srun "
        "--ntasks-per-node=1 --gpus-per-node={} ddplaunch ...`, without --gpus-per-task or --gpu-bind.",
        gpu_count() * placement_.tasks_on_node));
  }

  void check_cpu_binding() {
    if (!spec_.scheduler || !spec_.scheduler->may_bind_cpus || std::ssize(machine_.cpus) >= plan_.workers()) return;
    warn(fmt::format("{} share {}, since mpirun binds its tasks. Add --bind-to none to mpirun.",
                     count_of(plan_.workers(), "worker"), count_of(std::ssize(machine_.cpus), "CPU")));
  }

  void check_for_mpi() {
    const Program& program = spec_.program;
    if (program.mpi_library.empty() || (plan_.workers() == 1 && spec_.rules.max_nodes == 1)) return;
    warn(fmt::format(
        "{} links MPI ({}), which takes no ranks from ddplaunch. If it calls MPI_Init, each worker will be rank 0 of a "
        "job of its own, so start it with mpirun or srun instead.",
        program.name, program.mpi_library));
  }

  int count_workers() {
    using Rule = WorkerCount::Rule;
    const int per_gpu = std::max(gpu_count() / sharers_, 1);
    switch (spec_.workers.rule) {
      case Rule::fixed: return spec_.workers.fixed;
      case Rule::per_gpu:
        if (gpus_.empty()) throw LaunchError("--nproc-per-node gpu, but {}; give a number, or auto", why_no_gpus());
        return per_gpu;
      case Rule::per_gpu_else_cpu: return gpus_.empty() ? usable_cpus() : per_gpu;
      case Rule::per_cpu: return usable_cpus();
      case Rule::by_program: break;
    }
    if (!spec_.program.is_script || spec_.scheduler) return per_gpu;
    if (per_gpu > 1) {
      plan_.notices.push_back(
          Notice::info("starting 1 worker, as torchrun does; --nproc-per-node gpu would use all {} GPUs", per_gpu));
    }
    return 1;
  }

  int usable_cpus() const {
    const auto allowed = static_cast<int>(machine_.cpus.size());
    return std::clamp(machine_.cpu_quota().value_or(allowed), 1, std::max(allowed, 1));
  }

  std::string why_no_gpus() const {
    if (inherited_) return "CUDA_VISIBLE_DEVICES leaves no GPU";
    return machine_.inventory.has_driver ? "the NVIDIA driver lists no GPU" : "no NVIDIA driver was found";
  }

  std::pair<BindMode, std::string> choose_mode() const {
    if (spec_.gpus.virtual_local_rank) return {BindMode::single, "--virtual-local-rank"};
    if (spec_.gpus.mode) return {*spec_.gpus.mode, "as asked"};
    if (std::ranges::any_of(gpus_, &gpu::Gpu::is_mig))
      return {BindMode::single, "a process can use only one MIG instance"};
    return {spec_.program.is_script ? BindMode::all : BindMode::single,
            fmt::format("{} is {}", spec_.program.name, spec_.program.kind)};
  }

  void bind() {
    const int needed = plan_.workers() * sharers_;
    if (spec_.gpus.virtual_local_rank && !inherited_ && !machine_.inventory.has_driver) {
      for (int index = 0; index < needed; ++index) gpus_.push_back({std::to_string(index)});  // As torchrun does.
      visible_.gpus = gpus_;
      positions_.assign(gpus_.size(), 0);
    }
    auto [mode, reason] = choose_mode();
    const bool enough = needed <= gpu_count();
    if (!enough) {
      const auto shortage =
          fmt::format("{}, but {}", count_of(needed, "worker"),
                      gpus_.empty() ? why_no_gpus() : fmt::format("only {}", count_of(gpu_count(), "GPU")));
      const bool insisted =
          spec_.gpus.list || spec_.gpus.virtual_local_rank || (spec_.gpus.mode && mode != BindMode::none);
      if (insisted || spec_.gpus.numa) {
        throw LaunchError("{}. Lower --nproc-per-node, or run without {}", shortage,
                          insisted ? "--gpus, --gpu-bind and --virtual-local-rank." : "--numa-binding.");
      }
      if (!gpus_.empty() && mode != BindMode::none) {
        warn(fmt::format("{}, so no worker is bound to one.{}", shortage,
                         nccl_may_share_ ? "" : " By default, NCCL refuses to share a GPU between ranks."));
        reason = "more workers than GPUs";
      }
      mode = BindMode::none;
    }
    if (mode != BindMode::none && needed > 1 && std::ranges::any_of(gpus_, &gpu::Gpu::is_mig)) {
      warn("NCCL does not support MIG instances; use another back end between these workers");
    }

    const auto first = static_cast<std::size_t>(sharers_ > 1 ? plan_.first_local_rank : 0);
    for (std::size_t index = 0; index < plan_.slots.size(); ++index) {
      plan_.slots[index].gpu = gpu::bind_worker(mode, gpus_, first + index);
      if (!spec_.gpus.numa) continue;
      plan_.slots[index].cpus =
          gpu::cpus_near_gpu(*spec_.gpus.numa, visible_.gpus, positions_[first + index], machine_.cpus, machine_.sysfs);
    }
    plan_.needs_pci_order = visible_.needs_pci_order && mode != BindMode::none;
    plan_.binding = gpus_.empty() ? fmt::format("on the CPU ({})", why_no_gpus())
                                  : fmt::format("{}, --gpu-bind {} ({})", describe_gpus(), to_string(mode), reason);
  }

  std::string describe_gpus() const {
    const auto list = gpu::join_entries(gpus_);
    return list.size() > kLongestGpuList ? fmt::format("with {}", count_of(gpu_count(), "GPU"))
                                         : fmt::format("{}{}", gpu_count() == 1 ? "with GPU " : "with GPUs ", list);
  }

  const JobSpec& spec_;
  const Machine& machine_;
  std::optional<std::string> inherited_;
  std::optional<std::string> order_;
  bool nccl_may_share_;
  gpu::VisibleGpus visible_;
  TaskPlacement placement_;
  std::vector<gpu::Gpu> gpus_;          // The job's.
  std::vector<std::size_t> positions_;  // Of gpus_ in visible_.
  int sharers_ = 1;                     // Launchers that draw on gpus_.
  NodePlan plan_;
};

}  // namespace

NodePlan plan_node(const JobSpec& spec, const Machine& machine, const Environment& environment) {
  try {
    return Planner(spec, machine, environment).plan();
  } catch (const gpu::BindingError& error) {
    throw LaunchError("{}", error.what());
  }
}

}  // namespace ddp::launcher
