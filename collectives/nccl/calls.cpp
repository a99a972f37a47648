#include "collectives/nccl/calls.hpp"

#include "base/text.hpp"
#include "collectives/core/failure.hpp"

namespace ddp::detail {
namespace {

ncclDataType_t to_nccl(DataType type) {
  switch (type) {
    case DataType::int8: return ncclInt8;
    case DataType::uint8: return ncclUint8;
    case DataType::int32: return ncclInt32;
    case DataType::uint32: return ncclUint32;
    case DataType::int64: return ncclInt64;
    case DataType::uint64: return ncclUint64;
    case DataType::float16: return ncclFloat16;
    case DataType::bfloat16: return ncclBfloat16;
    case DataType::float32: return ncclFloat32;
    case DataType::float64: return ncclFloat64;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
    case DataType::float8_e4m3: return ncclFloat8e4m3;
    case DataType::float8_e5m2: return ncclFloat8e5m2;
#endif
    default: throw Failure::own(fmt::format("reducing {} needs a ddp built with NCCL 2.24 or later", to_string(type)));
  }
}

ncclRedOp_t to_nccl(Op op) {
  constexpr std::array kOps{ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  return kOps[static_cast<std::size_t>(op)];
}

// NCCL has had calls of its own for equal pieces only since 2.28, and has none for pieces that vary.
void enqueue_pieces(const NcclTarget& target, const Request& request) {
  const Pieces pieces = pieces_of(request, target.rank, target.size);
  for (int rank = 0; rank < target.size; ++rank) {
    const Piece& to = pieces.to[static_cast<std::size_t>(rank)];
    const Piece& from = pieces.from[static_cast<std::size_t>(rank)];
    if (to.bytes > 0)
      check_nccl(ncclSend(request.input + to.offset, to.bytes, ncclUint8, rank, target.handle, request.stream), "send");
    if (from.bytes > 0)
      check_nccl(ncclRecv(request.output + from.offset, from.bytes, ncclUint8, rank, target.handle, request.stream),
                 "recv");
  }
}

// Whatever only moves data does so as bytes, which every NCCL and GPU takes.
void enqueue_one(const NcclTarget& target, const Request& request) {
  const auto& [kind, type, op, memory, peer, count] = request.signature;
  const std::byte* input = request.input;
  std::byte* output = request.output;
  const std::size_t bytes = request.bytes();

  // Over one rank a reduction is a copy, and NCCL would refuse an average of 8-bit floats there.
  if (target.size == 1 && (kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter))
    return check_nccl(ncclBroadcast(input, output, bytes, ncclUint8, 0, target.handle, request.stream), "call");

  switch (kind) {
    case Kind::all_reduce:
      return check_nccl(ncclAllReduce(input, output, count, to_nccl(type), to_nccl(op), target.handle, request.stream),
                        "call");
    case Kind::reduce:
      // Only the root's is written, but argument checking wants a device pointer.
      output = const_cast<std::byte*>(input);
      return check_nccl(
          ncclReduce(input, output, count, to_nccl(type), to_nccl(op), peer, target.handle, request.stream), "call");
    case Kind::reduce_scatter:
      return check_nccl(
          ncclReduceScatter(input, output, count, to_nccl(type), to_nccl(op), target.handle, request.stream), "call");
    case Kind::broadcast:
      return check_nccl(ncclBroadcast(input, output, bytes, ncclUint8, peer, target.handle, request.stream), "call");
    case Kind::all_gather:
      return check_nccl(ncclAllGather(input, output, bytes, ncclUint8, target.handle, request.stream), "call");
    case Kind::gather:
    case Kind::scatter:
    case Kind::all_to_all:
    case Kind::all_gather_varying:
    case Kind::gather_varying:
    case Kind::all_to_all_varying: return enqueue_pieces(target, request);
    case Kind::send: return check_nccl(ncclSend(input, bytes, ncclUint8, peer, target.handle, request.stream), "send");
    case Kind::recv: return check_nccl(ncclRecv(output, bytes, ncclUint8, peer, target.handle, request.stream), "recv");
    default: throw Failure::own(fmt::format("{} does not run on NCCL", to_string(kind)));
  }
}

}  // namespace

void check_nccl(ncclResult_t result, const char* what) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const auto detail = trim(ncclGetLastError(nullptr));
  const auto text =
      fmt::format("NCCL {} failed: {}{}{}", what, ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
  if (result == ncclRemoteError) throw Failure{Failure::Type::lost, {}, "lost peer: " + text};
  throw Failure::own(text);
}

void enqueue(const NcclTarget& target, std::span<const Request> requests) {
  check_nccl(ncclGroupStart(), "call");
  try {
    for (const auto& request : requests) enqueue_one(target, request);
  } catch (const Failure&) {
    ncclGroupEnd();
    throw;
  }
  check_nccl(ncclGroupEnd(), "call");
}

}  // namespace ddp::detail
