// Collectives over Gloo's transport. Gloo's own algorithms cannot say which peer they wait for, and they round
// narrow floats at every hop. Here each element is reduced once, by one rank, with the kernel that shared memory
// uses, so results have the same bits on both back ends.

#include <bit>

#include "collectives/core/reduce.hpp"
#include "collectives/gloo/gloo.hpp"
#include "collectives/gloo/mesh.hpp"

namespace ddp::detail {
namespace {

using Transfer = Mesh::Transfer;

enum Tag : std::uint64_t { kCollectiveCall = 1, kSendersCall, kReceiversCall };

/// Bounds the scratch memory of a reduction.
constexpr std::size_t kReductionPart = std::size_t{4} << 20;

/// Up to this many bytes received, it pays to have each rank reduce everything and save a round trip.
constexpr std::size_t kReduceWholeLimit = std::size_t{16} << 10;

/// Calls that differ get different tags. They then time out, where they would have mixed their data up.
std::uint64_t tag_of(Signature signature) {
  if (signature.is_message()) {
    signature.kind = Kind::send;
    signature.peer = kNoRank;
  }
  const auto [fields, count] = std::bit_cast<std::array<std::uint64_t, 2>>(signature);
  return (fields * 0x9e3779b97f4a7c15U + count) * 0xbf58476d1ce4e5b9U | std::uint64_t{1} << 63;
}

std::byte* bytes_of(CallRecord& call) { return reinterpret_cast<std::byte*>(&call); }

/// One collective in progress.
class Collective {
 public:
  Collective(Mesh& mesh, const RankTable& rank_table, const Request& request, std::vector<std::byte>& scratch)
      : mesh_(mesh), rank_table_(rank_table), request_(request), scratch_(scratch) {}

  void compare_calls() {
    std::vector<CallRecord> calls(rank_table_.members.size(), CallRecord(request_));
    const auto call_of = [&](int rank) -> CallRecord& { return calls[static_cast<std::size_t>(rank)]; };
    with_each_peer([&](int peer) {
      transfers_.push_back(Transfer::from(peer, kCollectiveCall, bytes_of(call_of(peer)), sizeof(CallRecord)));
      transfers_.push_back(Transfer::to(peer, kCollectiveCall, bytes_of(call_of(self_)), sizeof(CallRecord)));
    });
    for (int peer = 0; peer < size_; ++peer) {
      if (call_of(peer).signature == request_.signature) continue;
      throw Failure::mismatch(rank_table_, self_, call_of(self_), peer, call_of(peer));
    }
  }

  void run() {
    const Kind kind = request_.signature.kind;
    if (kind == Kind::barrier || kind == Kind::init) return barrier();
    if (bytes_ == 0) return;
    switch (kind) {
      case Kind::all_reduce:
      case Kind::reduce:
        if (bytes_ * (ranks_ - 1) <= kReduceWholeLimit) return reduce_whole();
        return in_parts(kReductionPart, &Collective::reduce_by_shares);
      case Kind::reduce_scatter: return in_parts(Share(kReductionPart, ranks_, 0).bytes, &Collective::reduce_scatter);
      case Kind::broadcast: return broadcast();
      case Kind::scatter: return scatter();
      case Kind::all_to_all: return all_to_all();
      default: return gather();
    }
  }

 private:
  /// In round k each rank hears from the one 2^k before it, and so in the end from all.
  void barrier() {
    std::array<std::byte, 2> tokens{};
    for (int distance = 1; distance < size_; distance *= 2) {
      recv((self_ - distance + size_) % size_, &tokens[0], 1);
      send((self_ + distance) % size_, &tokens[1], 1);
      flush();
    }
  }

  /// A binomial tree: the number of ranks that have the data doubles in each round.
  void broadcast() {
    const int position = (self_ - root_ + size_) % size_;
    for (int distance = 1; distance < size_; distance *= 2) {
      if (position < distance && position + distance < size_) {
        send((self_ + distance) % size_, request_.output, bytes_);
      } else if (position >= distance && position < 2 * distance) {
        recv((self_ - distance + size_) % size_, request_.output, bytes_);
      }
      flush();
    }
  }

  void gather() {
    with_each_peer([&](int peer) {
      if (takes(self_)) recv(peer, request_.output + piece(peer), bytes_);
      if (takes(peer)) send(peer, request_.input, bytes_);
    });
    if (takes(self_)) copy_bytes(request_.output + piece(self_), request_.input, bytes_);
  }

  void scatter() {
    with_each_peer([&](int peer) {
      if (self_ == root_) send(peer, request_.input + piece(peer), bytes_);
      if (peer == root_) recv(peer, request_.output, bytes_);
    });
    if (self_ == root_) copy_bytes(request_.output, request_.input + piece(self_), bytes_);
  }

  void all_to_all() {
    with_each_peer([&](int peer) {
      recv(peer, request_.output + piece(peer), bytes_);
      send(peer, request_.input + piece(peer), bytes_);
    });
    copy_bytes(request_.output + piece(self_), request_.input + piece(self_), bytes_);
  }

  void reduce_whole() {
    reduce_from_peers(request_.output, request_.input, takes(self_) ? bytes_ : 0, [&](int peer) {
      if (takes(peer)) send(peer, request_.input, bytes_);
    });
  }

  void reduce_by_shares(std::size_t offset, std::size_t bytes) {
    const auto share_of = [&](int rank) { return Share(bytes, ranks_, static_cast<std::size_t>(rank)); };
    const Share mine = share_of(self_);
    const std::byte* input = request_.input + offset;
    std::byte* result = takes(self_) ? request_.output + offset + mine.offset : inbox(self_, mine.bytes);
    reduce_from_peers(result, input + mine.offset, mine.bytes,
                      [&](int peer) { send(peer, input + share_of(peer).offset, share_of(peer).bytes); });
    with_each_peer([&](int peer) {
      if (takes(self_)) recv(peer, request_.output + offset + share_of(peer).offset, share_of(peer).bytes);
      if (takes(peer)) send(peer, result, mine.bytes);
    });
  }

  void reduce_scatter(std::size_t offset, std::size_t bytes) {
    reduce_from_peers(request_.output + offset, request_.input + piece(self_) + offset, bytes,
                      [&](int peer) { send(peer, request_.input + piece(peer) + offset, bytes); });
  }

  /// Receives `bytes` from every peer, while send_to(peer) gives it its part, and reduces them with `own`.
  void reduce_from_peers(std::byte* output, const std::byte* own, std::size_t bytes, const auto& send_to) {
    std::vector<const std::byte*> sources(ranks_, own);
    with_each_peer([&](int peer) {
      sources[static_cast<std::size_t>(peer)] = inbox(peer, bytes);
      recv(peer, inbox(peer, bytes), bytes);
      send_to(peer);
    });
    const auto& signature = request_.signature;
    reduce(output, sources, bytes / size_of(signature.type), signature.type, signature.op);
  }

  std::byte* inbox(int rank, std::size_t bytes) {
    scratch_.resize(std::max(scratch_.size(), ranks_ * bytes));
    return scratch_.data() + static_cast<std::size_t>(rank) * bytes;
  }

  void in_parts(std::size_t limit, void (Collective::*step)(std::size_t, std::size_t)) {
    for (std::size_t offset = 0; offset < bytes_; offset += limit) {
      (this->*step)(offset, std::min(limit, bytes_ - offset));
    }
  }

  /// Each rank starts with its own neighbour, so that they do not all press on rank 0 first.
  void with_each_peer(const auto& add_transfers) {
    for (int distance = 1; distance < size_; ++distance) add_transfers((self_ + distance) % size_);
    flush();
  }

  void send(int peer, const std::byte* data, std::size_t bytes) {
    transfers_.push_back(Transfer::to(peer, tag_, data, bytes));
  }
  void recv(int peer, std::byte* data, std::size_t bytes) {
    transfers_.push_back(Transfer::from(peer, tag_, data, bytes));
  }
  void flush() { mesh_.exchange(request_, std::exchange(transfers_, {})); }

  bool takes(int rank) const {
    const Kind kind = request_.signature.kind;
    return rank == root_ || (kind != Kind::reduce && kind != Kind::gather);
  }
  std::size_t piece(int rank) const { return static_cast<std::size_t>(rank) * bytes_; }

  Mesh& mesh_;
  const RankTable& rank_table_;
  const Request& request_;
  std::vector<std::byte>& scratch_;
  const int self_ = rank_table_.rank;
  const int size_ = rank_table_.size();
  const std::size_t ranks_ = rank_table_.members.size();
  const int root_ = request_.signature.peer;
  const std::size_t bytes_ = request_.bytes();
  const std::uint64_t tag_ = tag_of(request_.signature);
  std::vector<Transfer> transfers_;
};

class GlooBackend final : public HostBackend {
 public:
  GlooBackend(GroupContext& context, Bootstrap& bootstrap) : context_(context), mesh_(context, bootstrap) {}

  void collective(const Request& request) override {
    Collective collective(mesh_, context_.rank_table, request, scratch_);
    if (context_.check_calls) collective.compare_calls();
    collective.run();
  }

  void transfer(const Request* send, const Request* recv) override {
    if (context_.check_calls) compare_messages(send, recv);
    std::vector<Transfer> transfers;
    if (recv != nullptr) {
      transfers.push_back(Transfer::from(recv->signature.peer, tag_of(recv->signature), recv->output, recv->bytes()));
    }
    if (send != nullptr) {
      transfers.push_back(Transfer::to(send->signature.peer, tag_of(send->signature), send->input, send->bytes()));
    }
    mesh_.exchange(recv != nullptr ? *recv : *send, transfers);
  }

  bool is_gone(int rank) override { return mesh_.is_gone(rank); }

 private:
  /// The two ends of each message swap their calls.
  void compare_messages(const Request* send, const Request* recv) {
    std::vector<std::array<CallRecord, 2>> calls;
    calls.reserve(2);
    std::vector<Transfer> transfers;
    for (const Request* request : {send, recv}) {
      if (request == nullptr) continue;
      auto& [own, other] = calls.emplace_back(std::array{CallRecord(*request), CallRecord()});
      const int peer = request->signature.peer;
      const auto [out, in] =
          request == send ? std::pair(kSendersCall, kReceiversCall) : std::pair(kReceiversCall, kSendersCall);
      transfers.push_back(Transfer::to(peer, out, bytes_of(own), sizeof(own)));
      transfers.push_back(Transfer::from(peer, in, bytes_of(other), sizeof(other)));
    }
    mesh_.exchange(recv != nullptr ? *recv : *send, transfers);
    for (const auto& [own, other] : calls) {
      if (same_message(own.signature, other.signature)) continue;
      const auto mismatch =
          Failure::mismatch(context_.rank_table, context_.rank_table.rank, own, own.signature.peer, other);
      throw context_.settle(mismatch, recv != nullptr ? *recv : *send);
    }
  }

  GroupContext& context_;
  Mesh mesh_;
  std::vector<std::byte> scratch_;
};

}  // namespace

bool has_gloo() { return true; }

std::unique_ptr<HostBackend> make_gloo_backend(GroupContext& context, Bootstrap& bootstrap) {
  return std::make_unique<GlooBackend>(context, bootstrap);
}

}  // namespace ddp::detail
