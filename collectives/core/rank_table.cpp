#include "collectives/core/rank_table.hpp"

#include "base/text.hpp"
#include "collectives/core/wire.hpp"

namespace ddp::detail {
namespace {

/// The one list of a member's fields, for both directions.
void for_each_field(auto& m, auto on_value, auto on_text) {
  for (auto* number : {&m.world_rank, &m.pid}) on_value(*number);
  for (auto* flag : {&m.wants_communicator, &m.check_calls, &m.asks_to_share_gpu}) on_value(*flag);
  on_value(m.wanted_host_backend);
  for (auto* text :
       {&m.host, &m.node, &m.address, &m.gpu_problem, &m.gpu_bus_id, &m.nccl_host, &m.nccl.version, &m.nccl.path}) {
    on_text(*text);
  }
}

}  // namespace

std::vector<int> RankTable::ranks_on_node() const {
  std::vector<int> ranks;
  for (int other = 0; other < size(); ++other) {
    if (member(other).node == member(rank).node) ranks.push_back(other);
  }
  return ranks;
}

std::string RankTable::short_name(int which) const {
  const int world_rank = member(which).world_rank;
  return fmt::format("rank {}{}", which, world_rank == which ? "" : fmt::format(" (world rank {})", world_rank));
}

std::string RankTable::name(const std::vector<int>& ranks) const {
  if (ranks.size() != 1) return fmt::format("ranks {}", format_ranges(ranks));
  const auto& who = member(ranks[0]);
  if (who.host.empty()) return short_name(ranks[0]);  // It has not joined yet.
  const auto in_world = who.world_rank == ranks[0] ? "" : fmt::format("world rank {}, ", who.world_rank);
  return fmt::format("rank {} ({}{}, pid {})", ranks[0], in_world, who.host, who.pid);
}

std::string encode(const RankInfo& member) {
  Writer writer;
  for_each_field(member, [&](auto value) { writer.value(value); }, [&](const auto& text) { writer.text(text); });
  return writer.bytes();
}

RankInfo decode_rank_info(std::string_view bytes) {
  Reader reader(bytes);
  RankInfo member;
  for_each_field(
      member, [&]<class Value>(Value& value) { value = reader.value<Value>(); },
      [&](std::string& text) { text = reader.text(); });
  return member;
}

}  // namespace ddp::detail
