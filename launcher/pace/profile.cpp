#include "launcher/pace/profile.hpp"

#include <algorithm>

namespace ddp::launcher {
namespace {

constexpr std::string_view kWaiting = "waiting for other ranks";

/// The user's line, and the framework's function within it if there is one.
std::pair<std::string, std::string> name_stack(std::span<const Frame> stack) {
  if (stack.empty()) return {"outside Python", ""};
  const bool waiting = stack.front().function == kWaiting;
  const Frame* own = own_frame(stack);
  if (own == nullptr) return {stack.front().line == 0 ? stack.front().function : stack.front().brief(), ""};
  if (waiting) return {fmt::format("{}, {}", own->brief(), kWaiting), ""};
  const auto called = stack.first(static_cast<std::size_t>(own - stack.data()));
  if (std::ranges::any_of(called, is_data_loader)) return {own->brief() + ", in the DataLoader", ""};
  const Frame* inner = own_frame(called);
  return {own->brief(),
          inner == nullptr ? "" : fmt::format(", inside {} of {}", inner->function, base_name(inner->file))};
}

}  // namespace

void attach_samples(const std::vector<RankSample>& samples, NodeView& node) {
  FrameTable frames;
  for (std::size_t index = 0; index < samples.size() && index < node.ranks.size(); ++index) {
    RankProfile& profile = node.ranks[index].profile.emplace();
    profile.cpu = samples[index].cpu;
    for (const auto& [stack, seconds, waiting] : samples[index].stacks) {
      auto& numbers = profile.stacks.emplace_back(std::vector<int>(), seconds).first;
      if (waiting) numbers.push_back(frames.number_of({"<ddplaunch>", 0, std::string(kWaiting)}));
      for (const auto& frame : stack) numbers.push_back(frames.number_of(frame));
    }
  }
  node.frames = frames.all();
}

void Profile::add(const JobView& job) {
  for (const auto& node : job.nodes) {
    for (const auto& view : node.ranks) {
      if (!view.profile) continue;
      double seconds = 0;
      for (const auto& [numbers, time] : view.profile->stacks) {
        if (!(time > 0)) continue;
        std::vector<Frame> stack;
        std::vector<int> own_numbers;
        for (const int number : numbers) {
          if (number < 0 || number >= std::ssize(node.frames)) continue;
          stack.push_back(node.frames[static_cast<std::size_t>(number)]);
          own_numbers.push_back(frames_.number_of(stack.back()));
        }
        const auto [line, within] = name_stack(stack);
        Rank& rank = ranks_[view.rank];
        rank.stacks[own_numbers] += time;
        rank.lines[line] += time;
        rank.places[line + within] += time;
        seconds += time;
      }
      if (seconds == 0) continue;
      Rank& rank = ranks_[view.rank];
      rank.host = view.host;
      rank.cpus = view.profile->cpu.allowed;
      if (!view.gpu_throttled.empty()) rank.gpu_throttled = view.gpu_throttled;
      rank.seconds += seconds;
      rank.on_cpu += view.profile->cpu.running * seconds;
      rank.cpu_queued += view.profile->cpu.queued * seconds;
    }
  }
}

double Profile::seconds() const {
  double most = 0;
  for (const auto& entry : ranks_) most = std::max(most, entry.second.seconds);
  return most;
}

std::map<std::string, std::map<int, double>> Profile::shares(Times Rank::* times) const {
  std::map<std::string, std::map<int, double>> all;
  for (const auto& [number, rank] : ranks_) {
    for (const auto& [key, seconds] : rank.*times) all[key][number] = seconds / rank.seconds;
  }
  for (auto& by_rank : all) {
    for (const auto& entry : ranks_) by_rank.second.try_emplace(entry.first, 0);
  }
  return all;
}

bool is_wait_for_peers(std::string_view line) { return line.ends_with(kWaiting); }

}  // namespace ddp::launcher
