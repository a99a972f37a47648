// init(): what this process is, its GPU, and the worlds that it has joined.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "base/net/address.hpp"
#include "base/scheduler/mpi.hpp"
#include "base/scheduler/srun.hpp"
#include "base/text.hpp"
#include "collectives/group/state.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp {
namespace {

using detail::RankInfo;
using detail::Settings;

/// An mpirun starts its daemons through the scheduler, so its tasks have the variables of both.
std::optional<Step> find_step(const Environment& environment) try {
  if (!detail::may_join_step(environment)) return std::nullopt;
  const auto task = read_slurm_task(environment);
  const auto step = detect_mpi_step(environment, task);
  return step ? step : detect_slurm_step(environment, task);
} catch (const StepError& error) {
  throw UsageError(fmt::format("init: {}, or set WORLD_SIZE=1 to run alone", escaped(error.what())));
}

std::string machine_identity() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  return fmt::format("{}/{}", net::host_name(), boot_id);
}

/// Containers on one machine are nodes of their own. The segment is handed over through an abstract socket, which
/// reaches as far as the network namespace, and only to the same user.
std::string node_identity(const Settings& settings) {
  struct stat network{};
  ::stat("/proc/self/ns/net", &network);
  return fmt::format("{}/{}/{}/{}", machine_identity(), network.st_ino, ::geteuid(), settings.node);
}

/// With no binding, the local rank is right when all GPUs are visible, and 0 when only the worker's own is.
/// Ranks that end up on one GPU are found later, when they compare notes.
void select_gpu(const Settings& settings) {
  if (cuda::selected_device()) return;
  if (!settings.device) return cuda::select_device(settings.local_rank % cuda::device_count());
  try {
    cuda::select_device(*settings.device);
  } catch (const cuda::Error& error) {
    const int visible = cuda::device_count();
    throw UsageError(fmt::format(
        "init: cannot use GPU {} (DDP_DEVICE) of the {} visible: {}; check CUDA_VISIBLE_DEVICES and --gpu-bind",
        *settings.device, visible, error.what()));
  }
}

RankInfo describe_self(const Settings& settings) {
  RankInfo self{.world_rank = settings.rendezvous.rank,
                .pid = ::getpid(),
                .host = net::host_name(),
                .node = node_identity(settings),
                .wanted_host_backend = settings.host_backend,
                .check_calls = settings.check_calls,
                .wants_communicator = settings.wants_communicator,
                .nccl_host = settings.nccl_host_id.empty() ? machine_identity() : settings.nccl_host_id,
                .asks_to_share_gpu = settings.nccl_shares_gpus};
  try {
    select_gpu(settings);
    self.gpu_bus_id = cuda::pci_bus_id(*cuda::selected_device());
    if (const auto nccl = nccl_info()) {
      self.nccl = *nccl;
    } else {
      self.gpu_problem = "ddp was built without NCCL; install it (libnccl-dev), then build ddp again";
    }
  } catch (const cuda::Error& error) {
    self.gpu_problem = error.what();
  }
  return self;
}

struct Worlds {
  std::mutex mutex;
  std::vector<std::pair<Rendezvous, Group>> joined;
  pid_t owner = 0;
};

/// Never destroyed, because a forked child that calls exit() must leave its parent's groups alone.
Worlds& worlds() {
  static auto* const all = new Worlds;
  return *all;
}

void leave_worlds() {
  if (worlds().owner != ::getpid()) return;
  // A thread that is still joining holds the lock, and exit() must not wait for it.
  const std::unique_lock lock(worlds().mutex, std::try_to_lock);
  if (!lock) return;
  for (const auto& entry : std::exchange(worlds().joined, {})) {
    auto& world = detail::GroupState::of(entry.second);
    world.leave();
    if (world.weak_from_this().use_count() > 1) world.leave_store();
  }
}

Group join(const std::optional<Rendezvous>& rendezvous, const Options& options, std::source_location where) {
  const std::lock_guard lock(worlds().mutex);
  for (const auto& [known, world] : worlds().joined) {
    if (!rendezvous || *rendezvous == known) return world;
  }
  const auto environment = Environment::of_this_process();
  const auto settings =
      detail::read_settings(environment, rendezvous, options, rendezvous ? std::nullopt : find_step(environment));
  auto world = detail::GroupFactory::join(settings, describe_self(settings), where);
  worlds().joined.emplace_back(settings.rendezvous, world);
  worlds().owner = ::getpid();
  // Registered after CUDA and NCCL have started, so it runs before their own exit handlers.
  std::atexit(leave_worlds);
  return world;
}

}  // namespace

Group init(const Options& options, std::source_location where) { return join(std::nullopt, options, where); }

Group init(const Rendezvous& rendezvous, const Options& options, std::source_location where) {
  return join(rendezvous, options, where);
}

}  // namespace ddp
