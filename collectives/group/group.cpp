// The public classes, as thin fronts of GroupState.

#include <algorithm>

#include "base/call_page.hpp"
#include "collectives/group/state.hpp"
#include "ddp/nccl.hpp"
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
  if (parts_.empty() || std::uncaught_exceptions() <= exceptions_at_start_ || done()) return;
  group_->cancel("an exception ended the scope of an unfinished operation");
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is the cancellation
  }
}

bool Work::done() const { return detail::all_done(parts_); }

void Work::wait() {
  if (parts_.empty()) return;
  const CallPage::Wait shown;
  detail::wait_for_all(parts_);
}

int Group::rank() const { return state_->rank_table().rank; }
int Group::size() const { return state_->rank_table().size(); }

int Group::local_rank() const {
  const auto ranks = state_->rank_table().ranks_on_node();
  return static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
}

int Group::local_size() const { return static_cast<int>(state_->rank_table().ranks_on_node().size()); }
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

void Group::all_reduce_into(ConstBuffer input, Buffer output, Op op, Stream stream, Where where) {
  state_->run({Kind::all_reduce, input, output, op, kNoRank, stream, where});
}
Work Group::all_reduce_into_async(ConstBuffer input, Buffer output, Op op, Stream stream, Where where) {
  return state_->start({Kind::all_reduce, input, output, op, kNoRank, stream, where});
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

void Group::all_gather_varying(ConstBuffer input, Buffer output, const Counts& counts, Stream stream, Where where) {
  state_->run({Kind::all_gather_varying, input, output, {}, kNoRank, stream, where, {}, counts});
}
Work Group::all_gather_varying_async(ConstBuffer input, Buffer output, const Counts& counts, Stream stream,
                                     Where where) {
  return state_->start({Kind::all_gather_varying, input, output, {}, kNoRank, stream, where, {}, counts});
}

void Group::gather_varying(ConstBuffer input, Buffer output, const Counts& counts, int root, Stream stream,
                           Where where) {
  state_->run({Kind::gather_varying, input, output, {}, root, stream, where, {}, counts});
}
Work Group::gather_varying_async(ConstBuffer input, Buffer output, const Counts& counts, int root, Stream stream,
                                 Where where) {
  return state_->start({Kind::gather_varying, input, output, {}, root, stream, where, {}, counts});
}

void Group::all_to_all_varying(ConstBuffer input, const Counts& input_counts, Buffer output,
                               const Counts& output_counts, Stream stream, Where where) {
  state_->run({Kind::all_to_all_varying, input, output, {}, kNoRank, stream, where, input_counts, output_counts});
}
Work Group::all_to_all_varying_async(ConstBuffer input, const Counts& input_counts, Buffer output,
                                     const Counts& output_counts, Stream stream, Where where) {
  return state_->start(
      {Kind::all_to_all_varying, input, output, {}, kNoRank, stream, where, input_counts, output_counts});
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

void Group::batch(const std::function<void()>& calls) { batch_async(calls).wait(); }

Work Group::batch_async(const std::function<void()>& calls) {
  state_->begin_batch();
  try {
    calls();
  } catch (...) {
    state_->drop_batch();
    throw;
  }
  return state_->end_batch();
}

Work Group::watch(Stream stream, Where where) {
  return state_->start({.kind = Kind::watch, .stream = stream, .where = where});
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

Group Group::split_by_node(Where where) { return split(state_->rank_table().ranks_on_node().front(), 0, where); }

ncclComm* make_nccl_comm(Group& group, Group::Where where) {
  return detail::GroupFactory::make_communicator(detail::GroupState::of(group), where);
}

}  // namespace ddp
