#include "rendezvous/protocol/fault_history.hpp"

#include <array>

namespace ddp::protocol {

constexpr std::array<Duration, 3> kPenalties = {0s, 5s, 20s};
constexpr Duration kMemory = 30min;

void FaultHistory::add(const std::string& machine, int attempt, TimePoint now) {
  if (barred_until(machine) == kNever) return;
  auto& record = records_[machine];
  if (record.attempt == attempt) return;
  record.attempt = attempt;
  record.count = now - record.last > kMemory ? 1 : record.count + 1;
  record.last = now;
}

TimePoint FaultHistory::barred_until(const std::string& machine) const {
  const auto found = records_.find(machine);
  if (found == records_.end()) return TimePoint::min();
  const auto [count, attempt, last] = found->second;
  return count > std::ssize(kPenalties) ? kNever : last + kPenalties[static_cast<std::size_t>(count - 1)];
}

}  // namespace ddp::protocol
