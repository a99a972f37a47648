#include "launcher/agent/stop_gate.hpp"

namespace ddp::launcher {

constexpr Duration kLookInterval = 10ms;
constexpr Duration kLookTimeout = 2s;
constexpr Duration kAnnounceWaitAfter = 1s;

void StopGate::pass(const Packet& order) {
  if (order.type == Packet::Type::signal_all && order.value == SIGKILL) is_killing_ = true;
  const bool may_cut_off = order.type == Packet::Type::stop_rank || order.type == Packet::Type::sweep;
  if (!may_cut_off || is_killing_) return keeper_.send(order);
  new_orders_.push_back(order);
  // Through the loop, so that one look serves all the orders of a stop.
  if (!processes_.awaited()) timer_.at(TimePoint(), [this] { look(); });
}

void StopGate::look() {
  const auto began = Clock::now();
  first_look_at_ = first_look_at_.value_or(began);
  const auto timeout = std::min(kLookTimeout, attempt_.context.spec.shutdown_timeout / 2);
  processes_.run(
      [keeper = attempt_.context.keeper.pid(), pids = pids_] { return files_written_by_workers(keeper, pids); },
      timeout,
      [this, began, orders = new_orders_.size()](const std::optional<WorkersFiles>& seen) {
        if (is_killing_) return;
        take(seen.value_or(WorkersFiles()), orders);
        const auto now = Clock::now();
        if (!new_orders_.empty()) return look();
        if (!held_.empty() || !watch_.writers(now).empty())
          timer_.after(std::max(kLookInterval, 4 * (now - began)), [this] { look(); });
      });
}

void StopGate::take(const WorkersFiles& seen, std::size_t orders) {
  const auto now = Clock::now();
  const auto due_end = new_orders_.begin() + static_cast<std::ptrdiff_t>(orders);
  // After a step, or late in the stop, a new file belongs to the next save.
  const bool is_early = now < *first_look_at_ + attempt_.context.spec.shutdown_timeout / 2;
  attempt_.sampler.read_step_clocks();
  WriteWatch::Workers workers;
  for (int index = 0; const RankTracker& rank : attempt_.sampler.ranks()) {
    const auto is_due = [&](const Packet& order) { return order.type == Packet::Type::sweep || order.worker == index; };
    if (std::any_of(new_orders_.begin(), due_end, is_due)) workers.newly_due.insert(index);
    if (rank.stepped_at() >= first_look_at_) workers.stepped.insert(index);
    if (is_early && !workers.stepped.contains(index)) workers.in_same_save.insert(index);
    ++index;
  }
  held_.insert(held_.end(), new_orders_.begin(), due_end);
  new_orders_.erase(new_orders_.begin(), due_end);
  watch_.looked(seen, workers, now);

  const auto writers = watch_.writers(now);
  for (const Packet& order : std::exchange(held_, {})) {
    if (must_wait(order, seen, writers)) {
      held_.push_back(order);
    } else {
      keeper_.send(order);
      if (order.type == Packet::Type::stop_rank) watch_.signalled(order.worker);
    }
  }
  if (!held_.empty() && now >= *first_look_at_ + kAnnounceWaitAfter) announce(writers);
}

bool StopGate::must_wait(const Packet& order, const WorkersFiles& seen,
                         const std::map<int, std::string>& writers) const {
  if (order.type == Packet::Type::sweep) return !writers.empty();
  if (!writers.contains(order.worker)) return false;
  // Every Python handles SIGINT, by raising in the middle of the save.
  if (is_after_failure_ || order.value == SIGINT) return true;
  return std::ranges::none_of(seen.files, [&](const OpenFile& file) {
    return file.worker == order.worker && (file.caught_signals >> (order.value - 1) & 1) != 0;
  });
}

void StopGate::announce(const std::map<int, std::string>& writers) {
  if (has_announced_) return;
  has_announced_ = true;
  const auto& [worker, path] = *writers.begin();
  attempt_.context.reporter.report(
      Notice::waiting("rank {} is writing {}, and may finish that before it is stopped, within --shutdown-timeout",
                      attempt_.assignment.first_rank + worker, path));
}

}  // namespace ddp::launcher
