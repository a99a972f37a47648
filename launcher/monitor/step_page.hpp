#pragma once

// The memory in which Python workers count their steps. python/step_clock.py has the other end.

#include <span>

#include "base/unique_fd.hpp"
#include "launcher/diagnosis/rank_sample.hpp"

namespace ddp::launcher {

/// A page for each worker of an attempt, in one memory file. It is the launcher's, so it outlasts a worker's crash.
class StepPages {
 public:
  /// Without memory files there are no pages, and no steps.
  explicit StepPages(int workers);
  StepPages(StepPages&&) = delete;
  ~StepPages();

  /// The value of DDP_STEP_PAGE, or empty.
  std::string address_of(int worker) const;

  /// Makes no system call. The worker may write anything there, and is not trusted.
  StepSample read(int worker, TimePoint now) const;

  // What the launcher tells all workers. python/signals.py has the other end.
  enum class Alignment { off, ready, announced };
  static constexpr std::int64_t kAgreeing = -1;
  void set_alignment(Alignment alignment);
  /// The step after which that signal's handler is to run, kAgreeing, or 0 for at once.
  void set_signal_step(int signal, std::int64_t step);

 private:
  void write_to_all(std::size_t index, double value);

  UniqueFd file_;
  std::span<double> memory_;
};

}  // namespace ddp::launcher
