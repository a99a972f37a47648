#pragma once

// Gloo's TCP connections between all the ranks of a group, with our deadlines and errors. No Gloo type leaves here.

#include "collectives/core/context.hpp"

namespace ddp::detail {

class Bootstrap;

/// Thread-safe, as long as concurrent transfers in one direction with one peer have different tags. Throws Failure.
class Mesh {
 public:
  /// Transfers match by peer and tag, in order. Tag 0 is taken. Empty ones are skipped.
  struct Transfer {
    static Transfer to(int peer, std::uint64_t tag, const std::byte* data, std::size_t bytes) {
      return {peer, tag, const_cast<std::byte*>(data), bytes, true};
    }
    static Transfer from(int peer, std::uint64_t tag, std::byte* data, std::size_t bytes) {
      return {peer, tag, data, bytes, false};
    }

    int peer;
    std::uint64_t tag;
    std::byte* data;
    std::size_t bytes;
    bool sending;
  };

  Mesh(GroupContext& context, Bootstrap& bootstrap);
  ~Mesh();

  /// Starts all the transfers and waits for them. On failure it settles the cause with the other ranks and hangs up.
  void exchange(const Request& request, const std::vector<Transfer>& transfers);

  bool is_gone(int rank);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ddp::detail
