#include "base/scheduler/host_list.hpp"

#include "base/scheduler/step.hpp"
#include "base/text.hpp"

namespace ddp {
namespace {

using Names = std::vector<std::string>;

constexpr auto kMostNames = static_cast<std::size_t>(kMaxTasks);
constexpr std::size_t kLongestName = 255;

/// "08-10,3" gives 08, 09, 10 and 3.
std::optional<Names> expand_ranges(std::string_view ranges) {
  Names numbers;
  for (const auto& range : split(ranges, ',')) {
    const auto bounds = split(range, '-');
    if (bounds.empty() || bounds.size() > 2 || range.size() > kLongestName) return std::nullopt;
    const auto first = parse_integer<std::uint32_t>(bounds.front());
    const auto last = parse_integer<std::uint32_t>(bounds.back());
    if (!first || !last || *last < *first || numbers.size() + (*last - *first) >= kMostNames) return std::nullopt;
    for (std::uint64_t number = *first; number <= *last; ++number) {
      numbers.push_back(fmt::format("{:0{}}", number, bounds.front().size()));
    }
  }
  return numbers.empty() ? std::nullopt : std::optional(numbers);
}

/// Removes one pattern, up to a comma outside brackets, from `list`.
std::optional<Names> take_pattern(std::string_view& list) {
  Names names = {""};
  while (!list.empty() && list.front() != ',') {
    std::optional<Names> endings;
    auto length = std::min(list.find_first_of("[],"), list.size());
    if (length > 0) {
      endings = {std::string(list.substr(0, length))};
    } else if (const auto close = list.find(']'); list.front() == '[' && close != std::string_view::npos) {
      endings = expand_ranges(list.substr(1, close - 1));
      length = close + 1;
    }
    if (!endings || names.size() * endings->size() > kMostNames) return std::nullopt;
    list.remove_prefix(length);
    Names longer;
    for (const auto& name : names) {
      for (const auto& ending : *endings) {
        if (name.size() + ending.size() > kLongestName) return std::nullopt;
        longer.push_back(name + ending);
      }
    }
    names = std::move(longer);
  }
  return names.front().empty() ? std::nullopt : std::optional(names);
}

}  // namespace

std::optional<Names> expand_host_list(std::string_view list) {
  Names hosts;
  while (true) {
    const auto names = take_pattern(list);
    if (!names || hosts.size() + names->size() > kMostNames) return std::nullopt;
    hosts.insert(hosts.end(), names->begin(), names->end());
    if (list.empty()) return hosts;
    list.remove_prefix(1);
  }
}

std::optional<std::vector<int>> expand_task_counts(std::string_view list) {
  std::vector<int> counts;
  for (const std::string_view item : split(list, ',')) {
    const auto open = item.find("(x");
    const auto count = parse_integer<std::uint16_t>(item.substr(0, open));
    std::optional<std::uint32_t> repeats = 1;
    if (open != std::string_view::npos) {
      repeats = item.ends_with(')') ? parse_integer<std::uint32_t>(item.substr(open + 2, item.size() - open - 3))
                                    : std::nullopt;
    }
    if (!count || !repeats || counts.size() + *repeats > kMostNames) return std::nullopt;
    counts.insert(counts.end(), *repeats, *count);
  }
  return counts.empty() ? std::nullopt : std::optional(counts);
}

}  // namespace ddp
