#pragma once

#include "launcher/diagnosis/rank_sample.hpp"
#include "launcher/diagnosis/view.hpp"

namespace ddp::launcher {

/// Reads a sample as a person would, and sets the view's state, place, waiting_in, inside and stack.
void locate(const RankSample& sample, RankView& view);

}  // namespace ddp::launcher
