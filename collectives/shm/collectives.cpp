#include "collectives/shm/collectives.hpp"

#include <ranges>

#include "collectives/core/reduce.hpp"

namespace ddp::detail::shm {

/// Up to this many bytes read from other ranks, it pays to have each rank reduce everything and save a step.
constexpr std::size_t kReduceWholeLimit = std::size_t{16} << 10;

void Collectives::run(const Request& request) {
  const std::size_t total = request.bytes();
  const auto in_parts = [&](std::size_t limit, auto step) {
    for (std::size_t offset = 0; offset < total; offset += limit) {
      (this->*step)(request, offset, std::min(limit, total - offset));
    }
  };
  const std::size_t slot = self_.segment.slot_bytes();
  const auto piece_of_slot = [&] { return slot / self_.ranks / 64 * 64; };

  if (total == 0) {
    begin_step(0);
    return meet(request);
  }
  switch (request.signature.kind) {
    case Kind::all_reduce:
    case Kind::reduce:
      // Two ranks read the same number of bytes from each other either way.
      return in_parts(slot, self_.ranks == 2 || total * (self_.ranks - 1) <= kReduceWholeLimit
                                ? &Collectives::reduce_whole
                                : &Collectives::reduce_by_shares);
    case Kind::broadcast: return in_parts(slot, &Collectives::broadcast);
    case Kind::scatter: return in_parts(piece_of_slot(), &Collectives::scatter);
    case Kind::reduce_scatter: return in_parts(piece_of_slot(), &Collectives::reduce_scatter);
    case Kind::all_to_all: return in_parts(piece_of_slot(), &Collectives::all_to_all);
    default: return in_parts(slot, &Collectives::gather);
  }
}

void Collectives::reduce_whole(const Request& request, std::size_t offset, std::size_t bytes) {
  copy_bytes(begin_step(bytes), request.input + offset, bytes);
  meet(request);
  if (request.output != nullptr) reduce_posted(request, request.output + offset, request.input + offset, 0, bytes);
}

// Each rank reduces one share and the others copy its result, so the work per rank does not grow with the group.
void Collectives::reduce_by_shares(const Request& request, std::size_t offset, std::size_t bytes) {
  const Share mine(bytes, self_.ranks, self_.rank);
  const std::size_t after = mine.offset + mine.bytes;
  const std::byte* input = request.input + offset;
  std::byte* outbox = begin_step(self_.segment.slot_bytes());
  copy_bytes(outbox, input, mine.offset);
  copy_bytes(outbox + after, input + after, bytes - after);
  meet(request);

  // Everybody has posted this step, so the other slot is free for the next one's payload.
  std::byte* result = self_.segment.slot(self_.rank, (step_ + 1) % 2) + mine.offset;
  reduce_posted(request, result, input + mine.offset, mine.offset, mine.bytes);
  begin_step(self_.segment.slot_bytes());
  meet(request);
  for (std::size_t rank = 0; request.output != nullptr && rank < self_.ranks; ++rank) {
    const Share share(bytes, self_.ranks, rank);
    copy_bytes(request.output + offset + share.offset, payload(rank) + share.offset, share.bytes);
  }
}

void Collectives::broadcast(const Request& request, std::size_t offset, std::size_t bytes) {
  const auto root = static_cast<std::size_t>(request.signature.peer);
  std::byte* outbox = begin_step(bytes);
  if (self_.rank == root) copy_bytes(outbox, request.input + offset, bytes);
  meet(request);
  if (self_.rank != root) copy_bytes(request.output + offset, payload(root), bytes);
}

void Collectives::gather(const Request& request, std::size_t offset, std::size_t bytes) {
  copy_bytes(begin_step(bytes), request.input + offset, bytes);
  meet(request);
  for (std::size_t rank = 0; request.output != nullptr && rank < self_.ranks; ++rank) {
    const std::byte* source = rank == self_.rank ? request.input + offset : payload(rank);
    copy_bytes(request.output + rank * request.bytes() + offset, source, bytes);
  }
}

void Collectives::scatter(const Request& request, std::size_t offset, std::size_t bytes) {
  const auto root = static_cast<std::size_t>(request.signature.peer);
  offer_pieces(request, offset, bytes);
  const std::byte* source =
      self_.rank == root ? request.input + root * request.bytes() + offset : payload(root) + self_.rank * bytes;
  copy_bytes(request.output + offset, source, bytes);
}

void Collectives::reduce_scatter(const Request& request, std::size_t offset, std::size_t bytes) {
  offer_pieces(request, offset, bytes);
  const std::byte* own = request.input + self_.rank * request.bytes() + offset;
  reduce_posted(request, request.output + offset, own, self_.rank * bytes, bytes);
}

void Collectives::all_to_all(const Request& request, std::size_t offset, std::size_t bytes) {
  offer_pieces(request, offset, bytes);
  for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
    const std::size_t place = rank * request.bytes() + offset;
    copy_bytes(request.output + place, rank == self_.rank ? request.input + place : payload(rank) + self_.rank * bytes,
               bytes);
  }
}

void Collectives::offer_pieces(const Request& request, std::size_t offset, std::size_t bytes) {
  std::byte* outbox = begin_step(self_.ranks * bytes);
  for (std::size_t rank = 0; request.input != nullptr && rank < self_.ranks; ++rank) {
    if (rank != self_.rank) copy_bytes(outbox + rank * bytes, request.input + rank * request.bytes() + offset, bytes);
  }
  meet(request);
}

void Collectives::reduce_posted(const Request& request, std::byte* output, const std::byte* own,
                                std::size_t posted_offset, std::size_t bytes) {
  for (std::size_t rank = 0; rank < self_.ranks; ++rank) sources_[rank] = payload(rank) + posted_offset;
  sources_[self_.rank] = own;
  const auto& signature = request.signature;
  reduce(output, sources_, bytes / size_of(signature.type), signature.type, signature.op);
}

std::byte* Collectives::begin_step(std::size_t payload_bytes) {
  ++step_;
  small_step_ = payload_bytes <= sizeof(Post::small_payload);
  return payload(self_.rank);
}

std::byte* Collectives::payload(std::size_t rank) const {
  return small_step_ ? post(rank).small_payload.data() : self_.segment.slot(rank, step_ % 2);
}

void Collectives::meet(const Request& request) {
  Post& own = post(self_.rank);
  own.call = CallRecord(request);
  own.signature = request.signature;
  own.step.store(step_);

  const auto has_posted = [&](std::size_t rank) { return post(rank).step.load() == step_; };
  FutexEvent& event = self_.segment.all_posted();
  if (event.has_sleepers() && std::ranges::all_of(std::views::iota(std::size_t{0}, self_.ranks), has_posted))
    event.ring();

  const auto late_ranks = [&] {
    std::vector<int> late;
    for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
      if (!has_posted(rank)) late.push_back(static_cast<int>(rank));
    }
    return late;
  };
  for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
    if (rank == self_.rank) continue;
    self_.wait(request, event, [&] { return has_posted(rank); }, late_ranks);
    if (post(rank).signature != request.signature) {
      const auto& rank_table = self_.context.rank_table;
      throw Failure::mismatch(rank_table, rank_table.rank, own.call, static_cast<int>(rank), post(rank).call);
    }
  }
}

}  // namespace ddp::detail::shm
