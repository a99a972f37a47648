#pragma once

#include <bit>
#include <unordered_set>

#include "collectives/core/request.hpp"

namespace ddp::detail {

/// NCCL connects to a peer when a call first needs that, and the call then waits for the peer. Which connections a
/// collective needs depends on its kind and its size, and for a message on its peer and direction. So only a call that
/// has been made before is sure not to wait.
class KnownCalls {
 public:
  /// Returns whether these calls were known already.
  bool add(std::span<const Request> requests) {
    std::uint64_t hash = 0;
    const auto mix = [&](std::uint64_t value) { hash = std::rotl((hash ^ value) * 0x9e3779b97f4a7c15U, 29) + 1; };
    for (const auto& request : requests) {
      Signature signature = request.signature;
      if (signature.is_message()) signature.count = 0;
      if (request.varying) signature = {.kind = signature.kind};
      for (const auto word : std::bit_cast<std::array<std::uint64_t, 2>>(signature)) mix(word);
      if (!request.varying) continue;
      for (const auto& piece : request.varying->to) mix(piece.bytes > 0 ? 1 : 0);
      for (const auto& piece : request.varying->from) mix(piece.bytes > 0 ? 1 : 0);
    }
    if (hashes_.size() >= kMost) hashes_.clear();
    return !hashes_.insert(hash).second;
  }

 private:
  static constexpr std::size_t kMost = 1 << 16;

  std::unordered_set<std::uint64_t> hashes_;
};

}  // namespace ddp::detail
