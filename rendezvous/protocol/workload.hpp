#pragma once

// Tells the nodes of one job from a second job that has come to the same endpoint.

#include <map>

#include "rendezvous/protocol/job.hpp"

namespace ddp::protocol {

/// What the nodes of a job run, and as whom.
///
/// Nodes may differ on purpose, so a difference is only warned of, unless the newcomer names no job and would disturb
/// one that runs well without it.
class Workloads {
 public:
  /// A job with a silent member counts as forming, since the newcomer may be its replacement.
  enum class JobState { forming, running, full };

  struct Mismatch {
    std::string text;
    bool is_refused = false;
  };

  void add(const NodeInfo& node) { count(node, 1); }
  void remove(const NodeInfo& node) { count(node, -1); }

  /// Nothing if the newcomer is like some node that is here, or differs only as the nodes of one job often do.
  std::optional<Mismatch> compare(const NodeInfo& newcomer, JobState state) const;

 private:
  using Counts = std::map<std::string, int>;

  void count(const NodeInfo& node, int change);

  Counts users_;
  Counts roles_;
  Counts programs_;
  Counts scripts_;
  Counts commands_;
};

}  // namespace ddp::protocol
