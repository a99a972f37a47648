#pragma once

// The part of `ddplaunch doctor` that runs as a job with one worker on each node, so that the nodes meet just
// as those of the real job would.

#include "ddp/store.hpp"
#include "launcher/doctor/check.hpp"

namespace ddp::launcher {

/// The workers of that job. Calls throw StoreError.
class Peers {
 public:
  explicit Peers(const Environment& environment);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const std::string& name(int rank) const { return names_.at(static_cast<std::size_t>(rank)); }

  /// Everybody's text, by rank. All must call it equally often.
  std::vector<std::string> all_gather(std::string_view text);

  /// Everybody's checks. Those that several nodes have come once, with the nodes' names.
  Checks merge(const Checks& own);

 private:
  int rank_;
  int size_;
  Store store_;
  int round_ = 0;
  std::vector<std::string> names_;
};

/// Whether all nodes have the same facts.
Checks check_agreement(Peers& peers, const Checks& own_facts);

/// Whether each node reaches the others, or the next 64, on the interfaces that Gloo and NCCL would use.
Checks check_reach(Peers& peers, const Environment& environment);

/// Times an all-reduce on each of PyTorch's back ends and of the library's, as far as all nodes have them. `launcher`
/// is our own binary, and `bench` is ddp-bench or empty.
Checks check_collectives(Peers& peers, const Environment& environment, const std::string& launcher,
                         const std::string& bench, const Checks& own_facts);

}  // namespace ddp::launcher
