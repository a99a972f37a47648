#pragma once

#include "launcher/pace/profile.hpp"

namespace ddp::launcher {

/// What differs between the ranks, and then where the time goes.
std::string profile_text(const Profile& profile);

/// In speedscope's format, with a profile for each rank.
std::string speedscope_file(const Profile& profile, const std::string& job);

}  // namespace ddp::launcher
