#pragma once

#include "launcher/diagnosis/rank_sample.hpp"

namespace ddp::launcher {

/// How much a look takes in. Every look has the processes' states, CPU and memory.
enum class Depth {
  gauges,   ///< And the GPUs. Workers are not asked anything.
  pulse,    ///< And where the main threads are, but not the GPUs.
  status,   ///< Both.
  full,     ///< Also whole stacks, PyTorch's flight recorder and NCCL's RAS.
  profile,  ///< As `status`, but for half a second, and with where all that time went.
};

struct ProbeOrder {
  int keeper = 0;
  std::vector<int> ranks;  ///< The pid of each, or 0.
  Depth depth = Depth::pulse;
  std::uint16_t store_port = 0;
  std::uint16_t ras_port = 0;  ///< 0 not to ask.
};

struct ProbeResult {
  std::vector<RankSample> ranks;
  std::string ras;
};

/// Looks at this node's ranks through /proc. It takes from a tenth of a second to several, and longer if the
/// kernel makes it wait, so it belongs on a thread of its own.
ProbeResult probe(const ProbeOrder& order);

}  // namespace ddp::launcher
