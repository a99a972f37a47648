#include "collectives/shm/collectives.hpp"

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

  if (request.varying) return exchange(request, *request.varying);
  if (total == 0) {
    steps_.begin(0);
    return steps_.meet(request);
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

void Collectives::exchange(const Request& request, const Pieces& pieces) {
  const auto first = static_cast<std::size_t>(self_.block.first);
  const auto to = std::span(pieces.to).subspan(first, self_.ranks);
  const auto from = std::span(pieces.from).subspan(first, self_.ranks);
  const std::size_t longest = compare_sizes(request, to, from);
  const std::size_t limit = piece_of_slot();
  for (std::size_t offset = 0; offset < longest; offset += limit) {
    const auto part_of = [&](const Piece& piece) { return std::min(limit, piece.bytes - offset); };
    std::byte* outbox = steps_.begin(self_.segment.slot_bytes());
    for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
      if (rank == self_.rank || to[rank].bytes <= offset) continue;
      copy_bytes(outbox + rank * limit, request.input + to[rank].offset + offset, part_of(to[rank]));
    }
    steps_.meet(request);
    for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
      if (rank == self_.rank || from[rank].bytes <= offset) continue;
      copy_bytes(request.output + from[rank].offset + offset, steps_.payload(rank) + self_.rank * limit,
                 part_of(from[rank]));
    }
  }
  if (const Piece& own = to[self_.rank]; own.bytes > 0)
    copy_bytes(request.output + from[self_.rank].offset, request.input + own.offset, own.bytes);
}

// A rank posts the size of each piece that it sends. In its own place, it posts the longest of them.
std::size_t Collectives::compare_sizes(const Request& request, std::span<const Piece> to, std::span<const Piece> from) {
  auto* sizes = reinterpret_cast<std::uint64_t*>(steps_.begin(self_.ranks * sizeof(std::uint64_t)));
  std::uint64_t longest = 0;
  for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
    sizes[rank] = to[rank].bytes;
    if (rank != self_.rank) longest = std::max(longest, sizes[rank]);
  }
  sizes[self_.rank] = longest;
  steps_.meet(request);
  for (std::size_t rank = 0; rank < self_.ranks; ++rank) {
    const auto* its_sizes = reinterpret_cast<const std::uint64_t*>(steps_.payload(rank));
    if (rank == self_.rank) continue;
    if (its_sizes[self_.rank] != from[rank].bytes) {
      throw Failure::uneven(self_.context.rank_table, CallRecord(request), self_.in_group(rank), its_sizes[self_.rank],
                            from[rank].bytes);
    }
    longest = std::max(longest, its_sizes[rank]);
  }
  return longest;
}

void Collectives::reduce_whole(const Request& request, std::size_t offset, std::size_t bytes) {
  copy_bytes(steps_.begin(bytes), request.input + offset, bytes);
  steps_.meet(request);
  if (request.output != nullptr) reduce_posted(request, request.output + offset, request.input + offset, 0, bytes);
}

// Each rank reduces one share and the others copy its result, so the work per rank does not grow with the group.
void Collectives::reduce_by_shares(const Request& request, std::size_t offset, std::size_t bytes) {
  const Share mine(bytes, self_.ranks, self_.rank);
  const std::size_t after = mine.offset + mine.bytes;
  const std::byte* input = request.input + offset;
  std::byte* outbox = steps_.begin(self_.segment.slot_bytes());
  copy_bytes(outbox, input, mine.offset);
  copy_bytes(outbox + after, input + after, bytes - after);
  steps_.meet(request);

  // Everybody has posted this step, so the other slot is free for the next one's payload.
  std::byte* result = steps_.next_slot() + mine.offset;
  reduce_posted(request, result, input + mine.offset, mine.offset, mine.bytes);
  steps_.begin(self_.segment.slot_bytes());
  steps_.meet(request);
  for (std::size_t rank = 0; request.output != nullptr && rank < self_.ranks; ++rank) {
    const Share share(bytes, self_.ranks, rank);
    copy_bytes(request.output + offset + share.offset, steps_.payload(rank) + share.offset, share.bytes);
  }
}

void Collectives::broadcast(const Request& request, std::size_t offset, std::size_t bytes) {
  const auto root = static_cast<std::size_t>(request.signature.peer);
  std::byte* outbox = steps_.begin(bytes);
  if (self_.rank == root) copy_bytes(outbox, request.input + offset, bytes);
  steps_.meet(request);
  if (self_.rank != root) copy_bytes(request.output + offset, steps_.payload(root), bytes);
}

void Collectives::gather(const Request& request, std::size_t offset, std::size_t bytes) {
  copy_bytes(steps_.begin(bytes), request.input + offset, bytes);
  steps_.meet(request);
  for (std::size_t rank = 0; request.output != nullptr && rank < self_.ranks; ++rank) {
    const std::byte* source = rank == self_.rank ? request.input + offset : steps_.payload(rank);
    copy_bytes(request.output + rank * request.bytes() + offset, source, bytes);
  }
}

void Collectives::scatter(const Request& request, std::size_t offset, std::size_t bytes) {
  const auto root = static_cast<std::size_t>(request.signature.peer);
  offer_pieces(request, offset, bytes);
  const std::byte* source =
      self_.rank == root ? request.input + root * request.bytes() + offset : steps_.payload(root) + self_.rank * bytes;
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
    copy_bytes(request.output + place,
               rank == self_.rank ? request.input + place : steps_.payload(rank) + self_.rank * bytes, bytes);
  }
}

void Collectives::offer_pieces(const Request& request, std::size_t offset, std::size_t bytes) {
  std::byte* outbox = steps_.begin(self_.ranks * bytes);
  for (std::size_t rank = 0; request.input != nullptr && rank < self_.ranks; ++rank) {
    if (rank != self_.rank) copy_bytes(outbox + rank * bytes, request.input + rank * request.bytes() + offset, bytes);
  }
  steps_.meet(request);
}

void Collectives::reduce_posted(const Request& request, std::byte* output, const std::byte* own,
                                std::size_t posted_offset, std::size_t bytes) {
  for (std::size_t rank = 0; rank < self_.ranks; ++rank) sources_[rank] = steps_.payload(rank) + posted_offset;
  sources_[self_.rank] = own;
  const auto& signature = request.signature;
  reduce(output, sources_, bytes / size_of(signature.type), signature.type, signature.op);
}

}  // namespace ddp::detail::shm
