// The input is read both as a SLURM host list and as task counts.

#include "base/scheduler/host_list.hpp"

#include "base/text.hpp"
#include "rendezvous/protocol/job.hpp"
#include "target.hpp"

namespace ddp::fuzz {
namespace {

constexpr std::size_t kMostRepeated = 64;  // Parsing long results again would take most of the time.

void check_hosts(const std::vector<std::string>& hosts) {
  expect(!hosts.empty() && std::ssize(hosts) <= protocol::kMaxNodes, "a list has a possible number of hosts");
  for (const auto& host : hosts) expect(!host.empty() && host.size() <= 255, "a name has a possible length");
  if (hosts.size() > kMostRepeated) return;
  expect(expand_host_list(join(hosts, ",")) == hosts, "an expanded list expands to itself");
}

void check_counts(const std::vector<int>& counts) {
  expect(!counts.empty() && std::ssize(counts) <= protocol::kMaxNodes, "there is a possible number of counts");
  expect(std::ranges::min(counts) >= 0, "no count is negative");
  if (counts.size() > kMostRepeated) return;
  std::string list;
  for (const int count : counts) list += fmt::format("{}{}", list.empty() ? "" : ",", count);
  expect(expand_task_counts(list) == counts, "expanded counts expand to themselves");
}

}  // namespace

void host_list(std::string_view input) {
  if (const auto hosts = expand_host_list(input)) check_hosts(*hosts);
  if (const auto counts = expand_task_counts(input)) check_counts(*counts);
}

}  // namespace ddp::fuzz
