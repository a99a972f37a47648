#include "launcher/diagnosis/sizes.hpp"

#include <algorithm>
#include <cstdlib>

namespace ddp::launcher {
namespace {

using RanksByShape = std::map<std::string, std::vector<int>>;

constexpr std::size_t kMostShapes = 4;
constexpr const char* kSizesRule = "different_sizes";
constexpr const char* kSizesRemedy = "give every rank the same shape: pad it, or drop the last batch of an epoch";

/// The other collectives, and sends, may rightly have a different size on each rank.
bool needs_one_size(std::string_view call) {
  return contains(call, "all_reduce") || contains(call, "allreduce") || contains(call, "broadcast") ||
         contains(call, "all_gather") || contains(call, "reduce_scatter");
}

/// By call, such as "#7 all_reduce of default_pg". A record reads "in #7 all_reduce [4, 5]".
std::map<std::string, RanksByShape> shapes_by_call(const JobView& job, bool only_unfinished) {
  std::map<std::string, RanksByShape> calls;
  for (const auto* rank : job.ranks()) {
    for (const auto& [group, record] : rank->recorder) {
      const auto call = trim(text_after(record, " ", "["));
      if (!needs_one_size(call) || !contains(record, "[") || (only_unfinished && !record.starts_with("in "))) continue;
      calls[fmt::format("{} of {}", call, group)][record.substr(record.find('['))].push_back(rank->rank);
    }
  }
  return calls;
}

double elements_in(const std::string& shape) {
  double elements = 1;
  for (const auto& length : split(text_after(shape, "[", "]"), ',')) elements *= std::strtod(length.c_str(), nullptr);
  return elements;
}

protocol::Finding describe_shapes(const std::string& call, const RanksByShape& shapes) {
  std::vector<std::pair<std::string, std::vector<int>>> groups(shapes.begin(), shapes.end());
  std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.second.size(); });
  std::vector<std::string> parts;
  parts.reserve(groups.size());
  for (const auto& [shape, ranks] : groups) parts.push_back(fmt::format("{} on {}", shape, name_ranks(ranks)));
  const bool has_odd_ones = groups.size() == 2 && groups[0].second.size() < groups[1].second.size();
  return {kSizesRule,
          has_odd_ones ? fmt::format("{} gave a collective a tensor of another size than the other ranks did",
                                     name_ranks(groups[0].second))
                       : "the ranks gave a collective tensors of different sizes",
          fmt::format("{} has {}", call, list_some(parts, kMostShapes)), kSizesRemedy};
}

}  // namespace

bool got_too_much(std::string_view error) {
  return contains(error, "op.preamble.length <= op.nbytes") || contains(error, "data size doesn't match expected size");
}

std::optional<protocol::Finding> find_different_sizes(const JobView& job) {
  for (const auto& [call, shapes] : shapes_by_call(job, true)) {
    if (shapes.size() > 1) return describe_shapes(call, shapes);
  }
  return std::nullopt;
}

protocol::Finding explain_different_sizes(int rank, const JobView& job) {
  auto calls = shapes_by_call(job, false);
  auto call = std::ranges::find_if(calls, [](const auto& each) { return each.second.size() > 1; });
  if (call == calls.end() && calls.size() != 1) {
    return {kSizesRule, fmt::format("rank {} gave a collective a smaller tensor than a peer did", rank),
            "Gloo received more data than it expected", kSizesRemedy};
  }
  if (call == calls.end()) call = calls.begin();
  // Those that Gloo has aborted left no record, but it aborts only the side that has less.
  auto& shapes = call->second;
  const auto smallest = std::ranges::min_element(shapes, {}, [](const auto& each) { return elements_in(each.first); });
  auto& smaller = shapes.size() > 1 ? smallest->second : shapes["a smaller size"];
  for (const auto* each : job.ranks()) {
    if (each->recorder.empty() && (each->rank == rank || each->exit_status.value_or(0) != 0))
      smaller.push_back(each->rank);
  }
  std::ranges::sort(smaller);
  return describe_shapes(call->first, shapes);
}

}  // namespace ddp::launcher
