#pragma once

#include "launcher/pace/pace.hpp"
#include "launcher/pace/profile.hpp"

namespace ddp::launcher {

struct SlowRank {
  protocol::Finding finding;
  /// Whether its cause lies in the rank. Otherwise it may be a passing load on the machine, and is worth a word only if
  /// it lasts.
  bool lies_in_rank = false;
  bool is_vague = false;  ///< A longer profile may show more.
};

/// From a profile that was taken during the lag. Pure.
SlowRank explain_lag(const Lag& lag, const Profile& profile);

}  // namespace ddp::launcher
