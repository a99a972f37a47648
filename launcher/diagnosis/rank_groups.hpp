#pragma once

// Speaking of many ranks in few words.

#include <functional>

#include "base/text.hpp"
#include "launcher/diagnosis/view.hpp"

namespace ddp::launcher {

using Ranks = std::vector<const RankView*>;

struct RankGroup {
  std::string text;
  Ranks ranks;
};

/// Puts together the ranks that have the same text. Small groups come first.
std::vector<RankGroup> group_ranks(const Ranks& ranks, const std::function<std::string(const RankView&)>& text_of);

Ranks select(const JobView& job, const std::function<bool(const RankView&)>& wanted);

/// Whether it is held up by other ranks, and by nothing of its own.
bool waits(const RankView& rank);

using ddp::name_ranks;
std::string name_ranks(const Ranks& ranks);

/// The same, but a single rank with its host and pid.
std::string label(const Ranks& ranks);

}  // namespace ddp::launcher
