#include "collectives/multi_node/collective.hpp"

#include "collectives/core/reduce.hpp"

namespace ddp::detail {
namespace {

/// About what a network carries in the time of one hop. Up to this much for each block, it pays to give each leader
/// all the inputs, which takes the fewest hops.
constexpr std::size_t kHopBytes = std::size_t{8} << 10;
constexpr std::size_t kSmallestSlice = std::size_t{16} << 10;

/// The chunks that may be on their way to the next leader and back.
constexpr std::size_t kWindow = 4;

std::size_t divide_up(std::size_t dividend, std::size_t divisor) { return (dividend + divisor - 1) / divisor; }

/// The bytes of `data` in chunk `index`. It is empty beyond the end.
std::span<const std::byte> chunk_of(const std::byte* data, std::size_t total, std::size_t index, std::size_t chunk) {
  if (index * chunk >= total) return {};
  return {data + index * chunk, std::min(chunk, total - index * chunk)};
}

/// Buffers that are used in turn, each again only when its bytes have been sent.
class SendBuffers {
 public:
  static constexpr std::size_t kCount = kWindow + 1;

  /// `flow` is null if nothing is ever sent.
  SendBuffers(tcp::Exchange& exchange, tcp::Flow* flow, std::byte* memory, std::size_t bytes_each)
      : exchange_(exchange), flow_(flow), memory_(memory), bytes_each_(bytes_each) {}

  std::byte* next() {
    turn_ = (turn_ + 1) % kCount;
    sent_ = 0;
    if (flow_ != nullptr) exchange_.wait(*flow_, ends_[turn_]);
    return current();
  }

  /// The next bytes of the current buffer.
  void send(std::size_t bytes) {
    if (flow_ == nullptr) return;
    ends_[turn_] = flow_->add(current() + sent_, bytes);
    sent_ += bytes;
    exchange_.advance();
  }

 private:
  std::byte* current() const { return memory_ + turn_ * bytes_each_; }

  tcp::Exchange& exchange_;
  tcp::Flow* flow_;
  std::byte* memory_;
  std::size_t bytes_each_;
  std::array<std::size_t, kCount> ends_{};
  std::size_t turn_ = kCount - 1;
  std::size_t sent_ = 0;
};

}  // namespace

const std::byte* MultiNodeCollective::step(Bytes up, const auto& lead) {
  shm::Steps& steps = member_.steps;
  std::byte* outbox = steps.begin(blocks_.slot_bytes);
  if (rank_ != block_.first) {
    copy_bytes(outbox, up.data(), up.size());
    steps.report_to_leader(request_);
    return steps.payload(0);
  }
  steps.await_reports(request_);
  own_step_input_ = up.data();
  const Bytes down = lead();
  if (block_.size > 1) copy_bytes(outbox, down.data(), down.size());
  steps.answer_reports(request_);
  exchange_.advance();
  return down.data();
}

const std::byte* MultiNodeCollective::given(int rank) const {
  return rank == rank_ ? own_step_input_ : member_.steps.payload(member_.endpoint.in_block(rank));
}

// In each round a leader passes on the blocks that it has, so their number doubles.
void MultiNodeCollective::all_gather_blocks(std::byte* buffer, const auto& offset_of) {
  const auto add_blocks = [&](tcp::Flow& flow, int last, int count) {
    const std::size_t begin = offset_of(blocks_.at(last - count + 1).first);
    const std::size_t end = offset_of(blocks_.at(last).end());
    if (blocks_.at(last - count + 1).first <= blocks_.at(last).first) return flow.add(buffer + begin, end - begin);
    flow.add(buffer + begin, offset_of(size_) - begin);
    return flow.add(buffer, end);
  };
  for (int distance = 1; distance < blocks_.count(); distance *= 2) {
    const int count = std::min(distance, blocks_.count() - distance);
    add_blocks(exchange_.to(blocks_.at(blocks_.own + distance).first), blocks_.own, count);
    tcp::Flow& incoming = exchange_.from(blocks_.at(blocks_.own - distance).first);
    exchange_.wait(incoming, add_blocks(incoming, blocks_.own - distance, count));
  }
}

void MultiNodeCollective::run() {
  const bool is_reduction = kind_ == Kind::all_reduce || kind_ == Kind::reduce || kind_ == Kind::reduce_scatter;
  const std::size_t all_inputs = bytes_ * static_cast<std::size_t>(is_reduction ? size_ : 1);
  const bool is_small = bytes_ <= kSmallestSlice && all_inputs <= kHopBytes * blocks_.all.size();
  if ((bytes_ == 0 && !request_.varying) || (is_small && (is_reduction || kind_ == Kind::broadcast))) {
    gather_and_compute();
  } else if (is_reduction) {
    reduce_in_chain();
  } else if (kind_ == Kind::broadcast) {
    broadcast_in_ring();
  } else if (kind_ == Kind::gather || kind_ == Kind::scatter || kind_ == Kind::all_to_all ||
             kind_ == Kind::gather_varying || kind_ == Kind::all_to_all_varying) {
    exchange_pieces();
  } else {
    all_gather();
  }
  exchange_.finish();
}

void MultiNodeCollective::compare_calls() {
  if (rank_ != block_.first) return;
  exchange_.to(blocks_.at(blocks_.own + 1).first);
  exchange_.from(blocks_.at(blocks_.own - 1).first);
}

void MultiNodeCollective::exchange_pieces() {
  const Pieces pieces = pieces_of(request_, rank_, size_);
  for (int peer = 0; peer < size_; ++peer) {
    if (block_.holds(peer)) continue;
    const Piece& to = pieces.to[static_cast<std::size_t>(peer)];
    const Piece& from = pieces.from[static_cast<std::size_t>(peer)];
    if (to.is_used) exchange_.to(peer, to.bytes).add(request_.input + to.offset, to.bytes);
    if (from.is_used) exchange_.from(peer, from.bytes).add(request_.output + from.offset, from.bytes);
  }
  compare_calls();
  exchange_.advance();
  member_.collectives.exchange(request_, pieces);
}

void MultiNodeCollective::all_gather() {
  compare_calls();
  const auto pieces = pieces_of(request_, rank_, size_).from;
  const auto piece_of = [&](int rank) { return pieces[static_cast<std::size_t>(rank)]; };
  const std::size_t total = pieces.back().offset + pieces.back().bytes;
  const std::size_t chunk = blocks_.slot_bytes;
  std::size_t longest = 1;
  for (int rank = block_.first; rank < block_.end(); ++rank) longest = std::max(longest, piece_of(rank).bytes);

  // The last step that brings input up is the first that takes output down.
  const std::size_t turn = divide_up(longest, chunk) - 1;
  for (std::size_t index = 0; index < turn + std::max<std::size_t>(1, divide_up(total, chunk)); ++index) {
    const Bytes down = index < turn ? Bytes() : chunk_of(request_.output, total, index - turn, chunk);
    const std::byte* bytes = step(chunk_of(request_.input, piece_of(rank_).bytes, index, chunk), [&] {
      for (int rank = block_.first; rank < block_.end(); ++rank) {
        const Bytes room = chunk_of(request_.output + piece_of(rank).offset, piece_of(rank).bytes, index, chunk);
        copy_bytes(const_cast<std::byte*>(room.data()), given(rank), room.size());
      }
      if (index == turn)
        all_gather_blocks(request_.output, [&](int rank) { return rank < size_ ? piece_of(rank).offset : total; });
      return down;
    });
    copy_bytes(const_cast<std::byte*>(down.data()), bytes, down.size());
  }
}

// For small reductions and broadcasts, and for all calls that move nothing.
void MultiNodeCollective::gather_and_compute() {
  const bool is_broadcast = kind_ == Kind::broadcast;
  const auto offset_of = [&](int rank) {
    return bytes_ * static_cast<std::size_t>(is_broadcast ? rank > root_ : rank);
  };
  const auto bytes_of = [&](int rank) { return offset_of(rank + 1) - offset_of(rank); };
  const std::byte* result = step({request_.input, bytes_of(rank_)}, [&] {
    std::byte* inputs = scratch(offset_of(size_) + bytes_);
    for (int rank = block_.first; rank < block_.end(); ++rank)
      copy_bytes(inputs + offset_of(rank), given(rank), bytes_of(rank));
    all_gather_blocks(inputs, offset_of);
    if (is_broadcast || bytes_ == 0) return Bytes(inputs, bytes_);
    std::vector<const std::byte*> sources(static_cast<std::size_t>(size_));
    for (int rank = 0; rank < size_; ++rank) sources[static_cast<std::size_t>(rank)] = inputs + offset_of(rank);
    std::byte* output = inputs + offset_of(size_);  // The inputs may not all have been sent yet.
    const auto& signature = request_.signature;
    reduce(output, sources, bytes_ / size_of(signature.type), signature.type, signature.op);
    return Bytes(output, bytes_);
  });
  keep({0, bytes_}, result);
}

void MultiNodeCollective::broadcast_in_ring() {
  compare_calls();
  const int first = blocks_.index_of(root_);
  const bool is_last = (blocks_.own + 1) % blocks_.count() == first;
  const std::size_t chunk = slice_bytes();
  for (std::size_t at = 0; at < bytes_; at += chunk) {
    const Bytes part(request_.output + at, std::min(chunk, bytes_ - at));
    const std::byte* bytes = step(rank_ == root_ ? part : Bytes(), [&] {
      if (blocks_.own == first) {
        copy_bytes(request_.output + at, given(root_), part.size());
      } else {
        tcp::Flow& incoming = exchange_.from(blocks_.at(blocks_.own - 1).first);
        exchange_.wait(incoming, incoming.add(part.data(), part.size()));
      }
      if (!is_last) exchange_.to(blocks_.at(blocks_.own + 1).first).add(part.data(), part.size());
      return part;
    });
    keep({at, at + part.size()}, bytes);
  }
}

// Chunk by chunk, each leader adds its block's inputs to the running totals and passes them on. The last one has the
// results, which come back the same way as far as they are wanted. So the ranks are combined in order, and a link
// carries each chunk once in each direction, both at the same time.
void MultiNodeCollective::reduce_in_chain() {
  compare_calls();
  const auto& signature = request_.signature;
  const std::size_t widening = size_of_total(signature.type) / size_of(signature.type);
  const std::size_t chunk = blocks_.slot_bytes;
  const std::size_t chunks = divide_up(bytes_, chunk);
  const bool is_leader = rank_ == block_.first;
  const bool is_first = blocks_.own == 0;
  const bool is_last = blocks_.own == blocks_.count() - 1;
  const int previous = blocks_.at(blocks_.own - 1).first;
  const int next = blocks_.at(blocks_.own + 1).first;

  // The ranks before `end` want the results up to here.
  const auto wanted_before = [&](int end) {
    return wanted_by(kind_ == Kind::reduce && root_ < end ? root_ : end - 1).end;
  };
  const auto part_of = [&](std::size_t index, std::size_t total) {
    return Range{std::min(total, index * chunk), std::min(total, (index + 1) * chunk)};
  };
  const auto size = [](Range range) { return range.end - range.begin; };

  std::byte* memory = is_leader ? scratch(SendBuffers::kCount * chunk * (widening + 1)) : nullptr;
  SendBuffers results(exchange_, is_leader && !is_first ? &exchange_.to(previous) : nullptr, memory, chunk);
  SendBuffers totals(exchange_, is_leader && !is_last ? &exchange_.to(next) : nullptr,
                     is_leader ? memory + SendBuffers::kCount * chunk : nullptr, chunk * widening);
  if (is_leader && !is_last) exchange_.from(next);  // Even if no result comes back, its header does.
  const auto receive = [&](int peer, std::byte* room, std::size_t bytes) {
    tcp::Flow& incoming = exchange_.from(peer);
    exchange_.wait(incoming, incoming.add(room, bytes));
  };
  std::vector<const std::byte*> sources(static_cast<std::size_t>(block_.size));
  const std::size_t slice = slice_bytes();

  const auto pass_back = [&](std::size_t index, std::size_t at, std::size_t bytes) {
    const std::size_t wanted = is_first ? 0 : size(part_of(index, wanted_before(block_.first)));
    if (at < wanted) results.send(std::min(bytes, wanted - at));
  };

  // A chunk's result is awaited this many steps after the chunk has left.
  const std::size_t lag = std::min(chunks - 1, kWindow * static_cast<std::size_t>(blocks_.count() - 1 - blocks_.own));
  for (std::size_t index = 0; index < chunks + lag; ++index) {
    const Bytes up = chunk_of(request_.input, bytes_, index, chunk);
    const Range down = index < lag ? Range() : part_of(index - lag, wanted_before(block_.end()));
    const std::byte* bytes = step(up, [&] {
      std::byte* result = index < lag ? nullptr : results.next();
      if (!up.empty()) {
        std::byte* running = totals.next();
        for (std::size_t at = 0; at < up.size(); at += slice) {
          const std::size_t part = std::min(slice, up.size() - at);
          std::byte* part_totals = running + at * widening;
          if (!is_first) receive(previous, part_totals, part * widening);
          for (int rank = block_.first; rank < block_.end(); ++rank)
            sources[member_.endpoint.in_block(rank)] = given(rank) + at;
          reduce(is_last ? result + at : part_totals, sources, part / size_of(signature.type), signature.type,
                 signature.op, {is_first ? nullptr : part_totals, static_cast<std::size_t>(is_last ? size_ : 0)});
          totals.send(part * widening);
          if (is_last) pass_back(index, at, part);
        }
      }
      if (index < lag) return Bytes();
      for (std::size_t at = 0; !is_last && at < size(down); at += slice) {
        const std::size_t part = std::min(slice, size(down) - at);
        receive(next, result + at, part);
        pass_back(index - lag, at, part);
      }
      return Bytes(result, size(down));
    });
    keep(down, bytes);
  }
}

MultiNodeCollective::Range MultiNodeCollective::wanted_by(int rank) const {
  const std::size_t piece = request_.bytes();
  if (kind_ == Kind::reduce_scatter)
    return {static_cast<std::size_t>(rank) * piece, static_cast<std::size_t>(rank + 1) * piece};
  return kind_ == Kind::reduce && rank != root_ ? Range() : Range{0, bytes_};
}

void MultiNodeCollective::keep(Range part, const std::byte* bytes) const {
  const Range wanted = wanted_by(rank_);
  const std::size_t begin = std::max(part.begin, wanted.begin);
  const std::size_t end = std::min(part.end, wanted.end);
  if (begin < end) copy_bytes(request_.output + (begin - wanted.begin), bytes + (begin - part.begin), end - begin);
}

/// What a leader passes on at a time. There are several for each hop, so that all links are busy for most of the time.
std::size_t MultiNodeCollective::slice_bytes() const {
  return std::clamp(bytes_ / (2 * blocks_.all.size()) / 64 * 64, kSmallestSlice, blocks_.slot_bytes);
}

std::byte* MultiNodeCollective::scratch(std::size_t bytes) {
  scratch_.resize(std::max(scratch_.size(), bytes));
  return scratch_.data();
}

}  // namespace ddp::detail
