#include "launcher/monitor/node_sampler.hpp"

#include <algorithm>

#include "gpu/discovery/health.hpp"
#include "launcher/monitor/nccl_ras.hpp"
#include "launcher/pace/profile.hpp"

namespace ddp::launcher {

constexpr Duration kGpuTimeout = 2s;
constexpr Duration kProbeTimeout = 4s;
constexpr Duration kFullProbeTimeout = 8s;

NodeSampler::NodeSampler(const Context& context, const protocol::Assignment& assignment, FindStore store)
    : context_(context), assignment_(assignment), store_(std::move(store)) {
  for (int index = 0; const auto& slot : context.plan.slots) {
    ranks_.emplace_back(RankView{.rank = assignment.first_rank + index,
                                 .local_rank = context.plan.first_local_rank + index,
                                 .host = context.spec.node.name,
                                 .gpu = slot.gpu.label},
                        Clock::now());
    ++index;
  }
}

std::vector<int> NodeSampler::root_pids() const {
  std::vector<int> pids;
  std::ranges::transform(ranks_, std::back_inserter(pids), &RankTracker::root_pid);
  return pids;
}

TimePoint NodeSampler::progressed_at() const {
  if (waits_for_children_) return Clock::now();
  auto latest = store_() != nullptr ? store_()->last_change() : TimePoint::min();
  for (const auto& rank : ranks_) latest = std::max(latest, rank.progressed_at());
  return latest;
}

std::optional<TimePoint> NodeSampler::stepped_at() const {
  std::optional<TimePoint> latest;
  for (const auto& rank : ranks_) latest = std::max(latest, rank.hides_steps() ? Clock::now() : rank.stepped_at());
  return latest && waits_for_children_ ? Clock::now() : latest;
}

void NodeSampler::read_step_clocks() {
  const auto now = Clock::now();
  for (int index = 0; RankTracker & rank : ranks_) {
    rank.clocked(step_pages_.read(index, now));
    ++index;
  }
}

void NodeSampler::look(Depth depth, std::function<void(NodeView)> done) {
  requests_.push_back({depth, std::move(done)});
  if (requests_.size() == 1) start_look();
}

void NodeSampler::cut_short() {
  for (const auto& request : std::exchange(requests_, {})) request.done(view(request.depth, {}));
}

/// One look serves all that wait, so that no number of askers costs the workers more than one.
void NodeSampler::start_look() {
  // No depth is both `full` and `profile`.
  const auto is_profile = [](const Request& request) { return request.depth == Depth::profile; };
  const auto end = std::ranges::find(requests_, !is_profile(requests_.front()), is_profile);
  const auto [least, most] = std::ranges::minmax_element(requests_.begin(), end, {}, &Request::depth);
  const auto depth = least->depth == most->depth ? most->depth : std::max(most->depth, Depth::status);
  const auto look_at_processes = [this, depth, requests = static_cast<std::size_t>(end - requests_.begin())](
                                     const std::optional<gpu::Usages>& gpus) {
    const bool asks_ras = depth == Depth::full && assignment_.node_rank == 0;  // Any node's has the whole job.
    const ProbeOrder order{context_.keeper.pid(), root_pids(), depth, assignment_.store_port,
                           asks_ras ? nccl_ras_port(context_.environment) : std::uint16_t{0}};
    probe_.run([order] { return probe(order); }, depth == Depth::full ? kFullProbeTimeout : kProbeTimeout,
               [this, depth, requests, gpus](const std::optional<ProbeResult>& result) {
                 finish_look(depth, requests, result.value_or(ProbeResult()), gpus.value_or(gpu::Usages()));
               });
  };
  auto devices = context_.plan.devices;
  if (depth == Depth::pulse || devices.empty()) return look_at_processes({});
  gpu_query_.run([devices = std::move(devices)] { return gpu::query_usage(devices); }, kGpuTimeout, look_at_processes);
}

void NodeSampler::finish_look(Depth depth, std::size_t requests, const ProbeResult& result, const gpu::Usages& gpus) {
  read_step_clocks();
  for (std::size_t index = 0; index < result.ranks.size(); ++index)
    ranks_[index].sampled(result.ranks[index], depth, Clock::now());
  const auto served_end = requests_.begin() + static_cast<std::ptrdiff_t>(requests);
  const std::vector<Request> served(requests_.begin(), served_end);
  requests_.erase(requests_.begin(), served_end);
  if (!requests_.empty()) start_look();
  for (const auto& request : served) {
    auto node = view(request.depth, gpus);
    node.nccl_ras = summarise_nccl_ras(result.ras);
    if (depth == Depth::profile) attach_samples(result.ranks, node);
    request.done(std::move(node));
  }
}

NodeView NodeSampler::view(Depth depth, const gpu::Usages& gpus) const {
  auto last_progress = progressed_at();
  for (const auto& rank : ranks_) last_progress = std::max(last_progress, rank.may_have_progressed_at());
  const auto last_step = stepped_at();
  const auto now = Clock::now();
  NodeView node{.node_rank = assignment_.node_rank,
                .name = context_.spec.node.name,
                .pid = ::getpid(),
                .quiet_for = to_seconds(now - last_progress),
                .stepless_for = last_step ? std::optional(to_seconds(now - *last_step)) : std::nullopt,
                .output_blocked = std::ranges::any_of(context_.outputs.writers(), &BoundedWriter::congested)};
  for (const auto& wait : store().value_or(store::Activity()).waits)
    node.store_waits.push_back({wait.client, wait.key, to_seconds(now - wait.since)});
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    auto& rank = node.ranks.emplace_back(ranks_[index].view(depth, now));
    const auto& device = context_.plan.slots[index].gpu.device;
    if (const auto usage = device ? gpus.find(device->index) : gpus.end(); usage != gpus.end()) {
      rank.gpu_percent = usage->second.busy_percent;
      rank.gpu_memory = usage->second.memory_used;
      rank.gpu_throttled = usage->second.throttled_by;
    }
  }
  return node;
}

}  // namespace ddp::launcher
