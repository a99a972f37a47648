#include "launcher/monitor/step_page.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/text.hpp"
#include "launcher/process/own_process.hpp"

namespace ddp::launcher {
namespace {

enum Field : std::size_t { kOwner, kSteps, kFirstStepAt, kLastStepAt, kWaitingSince, kLastWaitAt, kAlignment };
constexpr std::size_t kSignalSteps = 64;
constexpr std::size_t kHistory = 512;
constexpr std::int64_t kHistorySteps = 512;
constexpr std::size_t kPerStep = 3;
constexpr std::size_t kPageSize = kHistory + kHistorySteps * kPerStep;
constexpr std::int64_t kReadableSteps = kHistorySteps - 64;  // The worker overwrites the oldest meanwhile.
constexpr double kMostSteps = 1e15;
constexpr Duration kLongestWait = 1000h;  // So that no sum overflows.

}  // namespace

StepPages::StepPages(int workers) : file_(::memfd_create("ddp-steps-1", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  const auto count = static_cast<std::size_t>(workers) * kPageSize;
  // The seal keeps a worker from ending the launcher with SIGBUS.
  if (::ftruncate(file_.get(), static_cast<off_t>(count * sizeof(double))) != 0 ||
      ::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
    return;
  void* memory = ::mmap(nullptr, count * sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory != MAP_FAILED) memory_ = {static_cast<double*>(memory), count};
}

StepPages::~StepPages() {
  if (!memory_.empty()) ::munmap(memory_.data(), memory_.size_bytes());
}

std::string StepPages::address_of(int worker) const {
  return memory_.empty() ? "" : fmt::format("/proc/{}/fd/{}:{}", own_name_in_proc(), file_.get(), worker);
}

void StepPages::set_alignment(Alignment alignment) { write_to_all(kAlignment, static_cast<int>(alignment)); }

void StepPages::set_signal_step(int signal, std::int64_t step) {
  write_to_all(kSignalSteps + static_cast<std::size_t>(signal), static_cast<double>(step));
}

/// Ordered before later reads, so that a rank either sees the value or has its step counted.
void StepPages::write_to_all(std::size_t index, double value) {
  for (; index < memory_.size(); index += kPageSize) __atomic_store(&memory_[index], &value, __ATOMIC_SEQ_CST);
}

StepSample StepPages::read(int worker, TimePoint now) const {
  if (memory_.empty()) return {};
  const auto page = memory_.subspan(static_cast<std::size_t>(worker) * kPageSize, kPageSize);
  const auto load = [&](std::size_t index) {
    double value = 0;
    __atomic_load(&page[index], &value, __ATOMIC_ACQUIRE);
    return value;
  };
  const auto number = [&](std::size_t index) {
    const double value = load(index);
    return value > 0 ? std::min(value, kMostSteps) : 0;
  };
  const auto span = [](double seconds) { return std::min<Duration>(from_seconds(seconds), kLongestWait); };
  // Python's monotonic clock is ours.
  const auto moment = [&](std::size_t index) {
    const double seconds = number(index);
    return seconds > 0 ? std::optional(std::min(TimePoint(from_seconds(seconds)), now)) : std::nullopt;
  };
  StepSample sample{.steps = static_cast<std::int64_t>(number(kSteps)),
                    .first_step_at = moment(kFirstStepAt),
                    .last_step_at = moment(kLastStepAt),
                    .waiting_since = moment(kWaitingSince),
                    .last_wait_at = moment(kLastWaitAt)};
  for (auto step = std::max<std::int64_t>(sample.steps - kReadableSteps, 0); step < sample.steps; ++step) {
    const auto slot = kHistory + static_cast<std::size_t>(step % kHistorySteps) * kPerStep;
    const double waited = load(slot + 1);  // Negative while it is unknown.
    sample.latest.push_back({step + 1, moment(slot).value_or(now),
                             waited >= 0 ? std::optional(span(waited)) : std::nullopt, span(load(slot + 2))});
  }
  return sample;
}

}  // namespace ddp::launcher
