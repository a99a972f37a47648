#include "collectives/nccl/lost_peers.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ddp::detail {
namespace {

constexpr LostPeers::Series kCollectives{kNoRank, kNoRank};

bool involves(LostPeers::Series series, int rank) {
  return series == kCollectives || series.first == rank || series.second == rank;
}

std::string farewell_topic(int rank) { return fmt::format("nccl_farewell/{}", rank); }

}  // namespace

LostPeers::Numbers LostPeers::number(std::span<const Request> requests) {
  const int self = context_.rank_table.rank;
  Numbers numbers;
  for (const auto& request : requests) {
    const Kind kind = request.signature.kind;
    const int peer = request.signature.peer;
    const Series series = kind == Kind::send   ? Series{self, peer}
                          : kind == Kind::recv ? Series{peer, self}
                                               : kCollectives;
    if (kind != Kind::watch) ++started_[series];  // The other ranks need not watch too.
    numbers[series] = started_[series];
  }
  return numbers;
}

std::vector<int> LostPeers::partners(const Numbers& numbers) const {
  return numbers.contains(kCollectives) ? std::vector<int>() : peers_of(numbers);
}

std::vector<int> LostPeers::peers_of(const Numbers& numbers) const {
  std::vector<int> peers;
  for (int rank = 0; rank < context_.rank_table.size(); ++rank) {
    const auto needs_rank = [&](const auto& entry) { return involves(entry.first, rank); };
    if (rank != context_.rank_table.rank && std::ranges::any_of(numbers, needs_rank)) peers.push_back(rank);
  }
  return peers;
}

std::optional<Failure> LostPeers::find(const Numbers& numbers, Kind kind) {
  // In a collective, some other rank will notice the loss and tell all. Otherwise, no other need be looking.
  for (const int peer : kind == Kind::watch ? peers_of(numbers) : partners(numbers)) host_->watch(peer);
  for (const int peer : peers_of(numbers)) {
    if (!host_->is_gone(peer)) continue;
    if (!farewells_.contains(peer)) farewells_[peer] = context_.note_store->read(farewell_topic(peer));
    if (farewells_[peer].empty()) return Failure::lost(context_.rank_table, peer, "its process has ended");
    Numbers finished;
    for (Reader reader(farewells_[peer]); !reader.at_end();) {
      const Series series{reader.value<int>(), reader.value<int>()};
      finished[series] = reader.value<std::uint64_t>();
    }
    for (const auto& [series, number] : numbers) {
      if (involves(series, peer) && finished[series] < number)
        return Failure::lost(context_.rank_table, peer, "it exited or dropped the group");
    }
  }
  return std::nullopt;
}

void LostPeers::say_farewell() {
  Writer writer;
  for (const auto& [series, count] : started_) writer.value(series.first).value(series.second).value(count);
  if (context_.note_store) context_.note_store->append(farewell_topic(context_.rank_table.rank), writer.bytes());
}

}  // namespace ddp::detail
