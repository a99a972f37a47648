#pragma once

#include <optional>

#include "launcher/events/events.hpp"

namespace ddp::launcher {

/// What rank 0 had restored when it took its first step of an attempt.
struct FirstStep {
  enum class OptimizerState { none, fresh, loaded };

  OptimizerState optimizer = OptimizerState::none;
  std::optional<Duration> newest_load_age;  ///< Of the files that torch.load has read, if it has read any.
};

/// What this launcher's attempts have shown of training and saving, with or without --checkpoints. Pure.
class SaveHistory {
 public:
  explicit SaveHistory(TimePoint started) : started_(started) {}

  /// By a rank that has trained.
  void saved(std::string path) { saved_now_ = std::move(path); }
  void cut_off(const std::vector<CutOffFile>& files);
  /// Training has gone on, so what was cut off before no longer explains a failure.
  void stepped_in(int attempt);
  void attempt_ended(std::int64_t last_step);

  const std::vector<CutOffFile>& cut_off_files() const { return cut_off_; }
  /// The last file that an earlier attempt has saved, or nothing.
  const std::string& saved_before() const { return saved_before_; }

  /// The evidence that the attempt has begun from step 0 again, or nothing.
  std::string began_again(const FirstStep& step, bool has_checkpoint, TimePoint now) const;
  std::string began_again(std::int64_t first_reported_step) const;

 private:
  TimePoint started_;
  std::string saved_now_;
  std::string saved_before_;
  std::int64_t last_step_ = 0;
  std::vector<CutOffFile> cut_off_;
};

}  // namespace ddp::launcher
