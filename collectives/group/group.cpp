// The public classes, as thin fronts of GroupState.

#include <algorithm>

#include "base/call_page.hpp"
#include "collectives/group/state.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp {

using detail::Call;
using detail::Kind;
using detail::kNoRank;

namespace {

/// The lengths go first. Then the bytes follow in rounds of equal pieces, so that one long text does not make
/// every rank's piece that long in memory.
std::vector<std::string> collect_bytes(detail::GroupState& group, Kind kind, std::string_view bytes, int root,
                                       Group::Where where) {
  const std::size_t ranks = group.rank_table().members.size();
  const std::array<std::uint64_t, 1> own_length{bytes.size()};
  std::vector<std::uint64_t> lengths(ranks);
  // The root is part of the signature, but all ranks get the lengths.
  group.run({.kind = kind, .input = own_length, .output = lengths, .peer = root, .where = where});

  const bool takes = kind == Kind::all_gather_bytes || root == group.rank_table().rank;
  const std::size_t longest = *std::max_element(lengths.begin(), lengths.end());
  const std::size_t piece = std::min(longest, std::max<std::size_t>((std::size_t{8} << 20) / ranks, 4096));
  std::vector<std::string> texts(takes ? ranks : 0);
  std::vector<char> outgoing(piece);
  std::vector<char> incoming(piece * texts.size());
  for (std::size_t offset = 0; offset < longest; offset += piece) {
    if (offset < bytes.size()) bytes.copy(outgoing.data(), piece, offset);
    group.run({.kind = kind == Kind::gather_bytes ? Kind::gather : Kind::all_gather,
               .input = outgoing,
               .output = incoming,
               .peer = root,
               .where = where});
    for (std::size_t rank = 0; rank < texts.size(); ++rank) {
      texts[rank].append(&incoming[rank * piece], std::min(piece, lengths[rank] - texts[rank].size()));
    }
  }
  return texts;
}

}  // namespace

Work::~Work() {
  if (std::uncaught_exceptions() <= exceptions_at_start_ || done()) return;
  group_->cancel("an exception ended the scope of an unfinished operation");
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is the cancellation
  }
}

bool Work::done() const {
  return std::all_of(parts_.begin(), parts_.end(), [](const auto& part) { return part->done(); });
}

void Work::wait() {
  const CallPage::Wait shown;
  // Even after an error, no part may still be using the buffers when this returns.
  std::exception_ptr first_error;
  for (const auto& part : parts_) {
    try {
      part->wait();
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

int Group::rank() const { return state_->rank_table().rank; }
int Group::size() const { return state_->rank_table().size(); }
std::optional<int> Group::device() const { return cuda::selected_device(); }
Backend Group::backend(Memory memory) const { return state_->choice(memory).backend; }
std::string Group::why_no_backend(Memory memory) const { return state_->choice(memory).problem; }
void Group::set_timeout(std::chrono::milliseconds timeout) { state_->set_timeout(detail::valid_timeout(timeout)); }

void Group::all_reduce(Buffer data, Op op, Stream stream, Where where) {
  state_->run({Kind::all_reduce, data, data, op, kNoRank, stream, where});
}
Work Group::all_reduce_async(Buffer data, Op op, Stream stream, Where where) {
  return state_->start({Kind::all_reduce, data, data, op, kNoRank, stream, where});
}

void Group::reduce(Buffer data, Op op, int root, Stream stream, Where where) {
  state_->run({Kind::reduce, data, data, op, root, stream, where});
}
Work Group::reduce_async(Buffer data, Op op, int root, Stream stream, Where where) {
  return state_->start({Kind::reduce, data, data, op, root, stream, where});
}

void Group::broadcast(Buffer data, int root, Stream stream, Where where) {
  state_->run({Kind::broadcast, data, data, {}, root, stream, where});
}
Work Group::broadcast_async(Buffer data, int root, Stream stream, Where where) {
  return state_->start({Kind::broadcast, data, data, {}, root, stream, where});
}

void Group::all_gather(ConstBuffer input, Buffer output, Stream stream, Where where) {
  state_->run({Kind::all_gather, input, output, {}, kNoRank, stream, where});
}
Work Group::all_gather_async(ConstBuffer input, Buffer output, Stream stream, Where where) {
  return state_->start({Kind::all_gather, input, output, {}, kNoRank, stream, where});
}

void Group::gather(ConstBuffer input, Buffer output, int root, Stream stream, Where where) {
  state_->run({Kind::gather, input, output, {}, root, stream, where});
}
Work Group::gather_async(ConstBuffer input, Buffer output, int root, Stream stream, Where where) {
  return state_->start({Kind::gather, input, output, {}, root, stream, where});
}

void Group::scatter(ConstBuffer input, Buffer output, int root, Stream stream, Where where) {
  state_->run({Kind::scatter, input, output, {}, root, stream, where});
}
Work Group::scatter_async(ConstBuffer input, Buffer output, int root, Stream stream, Where where) {
  return state_->start({Kind::scatter, input, output, {}, root, stream, where});
}

void Group::reduce_scatter(ConstBuffer input, Buffer output, Op op, Stream stream, Where where) {
  state_->run({Kind::reduce_scatter, input, output, op, kNoRank, stream, where});
}
Work Group::reduce_scatter_async(ConstBuffer input, Buffer output, Op op, Stream stream, Where where) {
  return state_->start({Kind::reduce_scatter, input, output, op, kNoRank, stream, where});
}

void Group::all_to_all(ConstBuffer input, Buffer output, Stream stream, Where where) {
  state_->run({Kind::all_to_all, input, output, {}, kNoRank, stream, where});
}
Work Group::all_to_all_async(ConstBuffer input, Buffer output, Stream stream, Where where) {
  return state_->start({Kind::all_to_all, input, output, {}, kNoRank, stream, where});
}

void Group::send(ConstBuffer data, int to, Stream stream, Where where) {
  state_->run({Kind::send, data, {}, {}, to, stream, where});
}
Work Group::send_async(ConstBuffer data, int to, Stream stream, Where where) {
  return state_->start({Kind::send, data, {}, {}, to, stream, where});
}

void Group::recv(Buffer data, int from, Stream stream, Where where) {
  state_->run({Kind::recv, {}, data, {}, from, stream, where});
}
Work Group::recv_async(Buffer data, int from, Stream stream, Where where) {
  return state_->start({Kind::recv, {}, data, {}, from, stream, where});
}

void Group::send_recv(ConstBuffer input, int to, Buffer output, int from, Stream stream, Where where) {
  state_->run({Kind::send, input, {}, {}, to, stream, where}, {Kind::recv, {}, output, {}, from, stream, where});
}
Work Group::send_recv_async(ConstBuffer input, int to, Buffer output, int from, Stream stream, Where where) {
  return state_->start(Call{Kind::send, input, {}, {}, to, stream, where},
                       Call{Kind::recv, {}, output, {}, from, stream, where});
}

void Group::barrier(Where where) { state_->run({.kind = Kind::barrier, .where = where}); }
Work Group::barrier_async(Where where) { return state_->start({.kind = Kind::barrier, .where = where}); }

std::vector<std::string> Group::all_gather_bytes(std::string_view bytes, Where where) {
  return collect_bytes(*state_, Kind::all_gather_bytes, bytes, kNoRank, where);
}

std::vector<std::string> Group::gather_bytes(std::string_view bytes, int root, Where where) {
  return collect_bytes(*state_, Kind::gather_bytes, bytes, root, where);
}

Group Group::split(int color, int key, Where where) { return detail::GroupFactory::split(*state_, color, key, where); }

}  // namespace ddp
