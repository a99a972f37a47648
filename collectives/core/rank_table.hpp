#pragma once

// Who is in a group: what each process says about itself when it joins.

#include <string>
#include <vector>

#include "ddp/ddp.hpp"

namespace ddp::detail {

struct RankInfo {
  int world_rank = 0;
  int pid = 0;
  std::string host;
  /// Equal for processes that can share memory and that their launcher counts as one node.
  std::string node;
  /// Its end of the connection to the store.
  std::string address;

  Backend wanted_host_backend = Backend::none;
  bool check_calls = false;
  bool wants_communicator = true;

  /// Why it cannot use NCCL. If this is empty, the fields below are set.
  std::string gpu_problem;
  std::string gpu_bus_id;
  /// What NCCL takes for the machine when it looks for ranks that share a GPU.
  std::string nccl_host;
  bool asks_to_share_gpu = false;  ///< NCCL_MULTI_RANK_GPU_ENABLE.
  NcclInfo nccl;
};

struct RankTable {
  int rank = 0;
  std::vector<RankInfo> members;
  /// "group 2.1 (split at train.cpp:31)", for the first split of the world's second. Empty for the world.
  std::string group;

  int size() const { return static_cast<int>(members.size()); }
  const RankInfo& member(int which) const { return members[static_cast<std::size_t>(which)]; }

  /// Those of this rank's node, in order.
  std::vector<int> ranks_on_node() const;

  /// "rank 1", or in a subgroup "rank 1 (world rank 3)".
  std::string short_name(int which) const;

  /// "rank 2 (node02, pid 4411)" for one rank, and "ranks 2-3, 5" for more.
  std::string name(const std::vector<int>& ranks) const;
};

std::string encode(const RankInfo& member);
RankInfo decode_rank_info(std::string_view bytes);

}  // namespace ddp::detail
