#include "launcher/checkpoints/resume_policy.hpp"

#include <algorithm>
#include <ranges>

#include "launcher/checkpoints/order.hpp"

namespace ddp::launcher {

constexpr int kFailuresToPassOver = 2;

std::vector<Checkpoint> ResumePolicy::rank(const std::vector<JudgedCheckpoint>& oldest_first) const {
  std::vector<Checkpoint> ranked;
  std::set<std::string> saves;
  for (const auto& each : std::views::reverse(oldest_first)) {
    if (each.state != CheckpointState::complete || saves.contains(without_rank(each.name))) continue;
    saves.insert(without_rank(each.name));
    ranked.push_back(static_cast<const Checkpoint&>(each));
  }
  std::ranges::stable_partition(ranked, [this](const Checkpoint& each) { return !passes_over(each); });
  return ranked;
}

void ResumePolicy::started_from(const Checkpoint* checkpoint) {
  const auto key = checkpoint != nullptr ? std::optional(key_of(*checkpoint)) : std::nullopt;
  if (key != current_) failures_ = 0;
  current_ = key;
  has_stepped_ = false;
}

void ResumePolicy::stepped() {
  has_stepped_ = true;
  failures_ = 0;
  if (current_) passed_over_.erase(*current_);
}

void ResumePolicy::failed() {
  if (has_stepped_ || !current_) return;
  ++failures_;
  if (failures_ >= kFailuresToPassOver) passed_over_.insert(*current_);
}

}  // namespace ddp::launcher
