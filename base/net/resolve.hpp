#pragma once

#include <string>
#include <vector>

#include "base/net/address.hpp"
#include "base/time.hpp"

namespace ddp::net {

/// Addresses in order of preference, or else why there are none.
struct Resolution {
  std::vector<Address> addresses;
  std::string error;
};

/// Blocks for as long as the name server likes, so it is work for another thread.
Resolution look_up(const std::string& host);

/// For a look-up that took too long.
inline Resolution no_answer() { return {.error = "the name server did not answer"}; }

/// Blocks until the answer or the deadline.
Resolution resolve(const std::string& host, TimePoint deadline);

}  // namespace ddp::net
