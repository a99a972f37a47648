#pragma once

#include "base/unique_fd.hpp"
#include "collectives/core/rank_table.hpp"

namespace ddp::detail::tcp {

/// Listens on an address at which the group's other ranks can reach this one. Throws Failure.
UniqueFd open_listener(const RankTable& rank_table);

}  // namespace ddp::detail::tcp
