#include "launcher/checkpoints/save_history.hpp"

namespace ddp::launcher {

constexpr std::int64_t kStepsWorthResuming = 10;
constexpr std::size_t kMostCutOffFiles = 8;

void SaveHistory::cut_off(const std::vector<CutOffFile>& files) {
  for (const auto& file : files) {
    if (cut_off_.size() < kMostCutOffFiles && std::ranges::count(cut_off_, file.path, &CutOffFile::path) == 0)
      cut_off_.push_back(file);
  }
}

void SaveHistory::stepped_in(int attempt) {
  std::erase_if(cut_off_, [&](const CutOffFile& file) { return file.attempt < attempt; });
}

void SaveHistory::attempt_ended(std::int64_t last_step) {
  saved_before_ = saved_now_;
  last_step_ = std::max(last_step_, last_step);
}

std::string SaveHistory::began_again(const FirstStep& step, bool has_checkpoint, TimePoint now) const {
  using enum FirstStep::OptimizerState;
  if (step.optimizer == loaded) return {};
  // What is older than the launch may be the weights that every attempt starts from.
  if (step.newest_load_age) {
    const bool is_older = *step.newest_load_age > now - started_;
    return is_older && !saved_before_.empty() && !has_checkpoint ? "rank 0 loaded nothing that this job has saved" : "";
  }
  const bool had_more = has_checkpoint || last_step_ >= kStepsWorthResuming;
  if (!saved_before_.empty()) return "rank 0 loaded nothing before its first step";
  return step.optimizer == fresh && had_more ? "rank 0 took its first step with a new optimizer" : "";
}

std::string SaveHistory::began_again(std::int64_t first_reported_step) const {
  if (first_reported_step > 1 || last_step_ < kStepsWorthResuming) return {};
  return fmt::format("it reports step {}, and an earlier attempt reached step {}", first_reported_step, last_step_);
}

}  // namespace ddp::launcher
