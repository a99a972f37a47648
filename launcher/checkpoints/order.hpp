#pragma once

#include <optional>

#include "launcher/checkpoints/checkpoint.hpp"

namespace ddp::launcher {

/// With '#' for each run of digits.
std::string without_numbers(std::string_view name);
/// 3 for "step-5-rank3.pt".
std::optional<int> rank_in(std::string_view name);
/// "step-5-rank#.pt" for "step-5-rank3.pt". A name that has no rank stays as it is.
std::string without_rank(std::string_view name);

/// By their numbers if the names differ only in those, since copying loses the times. Otherwise by their times.
void sort_oldest_first(std::vector<Checkpoint>& checkpoints);

}  // namespace ddp::launcher
