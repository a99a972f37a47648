#pragma once

// From a view of a job that is stuck to what an expert would say of it. Pure.

#include "launcher/diagnosis/view.hpp"
#include "rendezvous/protocol/job.hpp"

namespace ddp::launcher {

using protocol::Finding;

/// The exit status of a job that the launcher ended for hanging, as timeout(1) has it.
inline constexpr int kExitHung = 124;

struct HangKind {
  enum class Kind {
    absent,    ///< Ranks wait for others that have not come or have gone.
    halted,    ///< A rank is stopped, or has raised and does not exit.
    quiet,     ///< The whole job shows no progress.
    waited,    ///< Ranks have waited in one collective, whatever else goes on.
    stepless,  ///< No rank has taken a step.
  };

  Kind kind = Kind::quiet;
  Duration after{};
  bool fatal = false;
};

struct HangReport {
  std::string headline;
  std::vector<std::string> places;   ///< A line for each group of ranks that are alike, the most suspect first.
  std::vector<std::string> details;  ///< From the flight recorder and from RAS.
  std::vector<Finding> findings;
  bool fatal = false;
  double lasted = 0;  ///< Seconds, at least.
};

/// What holds a rank up that is not another rank.
std::vector<Finding> find_obstacles(const JobView& job);

/// Why ranks that have waited this long for others will wait in vain. Empty if nothing shows that.
std::vector<Finding> find_absentees(const JobView& job, Duration waited);

/// Whether a rank waits in a process that its worker started, on a node with several workers.
std::optional<Finding> find_own_workers(const JobView& job);

HangReport explain_hang(const JobView& job, const HangKind& hang);

/// The rank that a hang is held against, or null if no node answered.
const RankView* most_suspect_rank(const JobView& job);

/// Every rank's whole stack, once for those that have the same.
std::string stacks_text(const JobView& job);

}  // namespace ddp::launcher
