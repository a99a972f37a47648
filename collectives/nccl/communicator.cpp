#include "collectives/nccl/communicator.hpp"

#include <dlfcn.h>
#include <nccl.h>

#include <filesystem>

#include "base/text.hpp"
#include "collectives/core/context.hpp"

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "non-blocking communicators need NCCL 2.14");

namespace ddp {

std::optional<NcclInfo> nccl_info() {
  int code = 0;
  ncclGetVersion(&code);
  // The address of a function could be that of a stub in our own program; this text is the library's.
  Dl_info library{};
  ::dladdr(ncclGetErrorString(ncclSuccess), &library);
  std::error_code ignored;
  return NcclInfo{fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100),
                  std::filesystem::weakly_canonical(library.dli_fname != nullptr ? library.dli_fname : "", ignored)};
}

namespace detail {
namespace {

constexpr Duration kFinalizeLimit = 5s;
constexpr Duration kTeardownLimit = 2 * kFinalizeLimit;

/// NCCL's advice that a bad argument leaves the communicator usable holds only for blocking ones: a non-blocking
/// one keeps the error as its state. So every error is final here.
void check(ncclResult_t result, const char* what) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const auto detail = trim(ncclGetLastError(nullptr));
  const auto text =
      fmt::format("NCCL {} failed: {}{}{}", what, ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
  if (result == ncclRemoteError) throw Failure{Failure::Type::lost, {}, "lost peer: " + text};
  throw Failure::own(text);
}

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

}  // namespace

std::string Communicator::make_id() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), "start-up");
  return {id.internal, sizeof(id.internal)};
}

Communicator::Communicator(const std::string& id, int rank, int size) : rank_(rank), size_(size) {
  ncclUniqueId unique_id{};
  id.copy(unique_id.internal, sizeof(unique_id.internal));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    check(ncclCommInitRankConfig(&handle_, size, unique_id, rank, &config), "start-up");
  } catch (const Failure&) {
    abort();
    throw;
  }
}

bool Communicator::in_progress() const {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(handle_, &state), "error query");
  check(state, "operation");
  return state == ncclInProgress;
}

void Communicator::enqueue(std::span<const Request> requests) {
  check(ncclGroupStart(), "call");
  try {
    for (const auto& request : requests) enqueue(request);
  } catch (const Failure&) {
    ncclGroupEnd();
    throw;
  }
  check(ncclGroupEnd(), "call");
}

// Whatever only moves data does so as bytes, which every NCCL and GPU takes. Gather, scatter and all-to-all are
// sends and recvs, because NCCL has had calls of its own for them only since 2.28.
void Communicator::enqueue(const Request& request) {
  const auto& [kind, type, op, memory, peer, count] = request.signature;
  const std::byte* input = request.input;
  std::byte* output = request.output;
  const std::size_t bytes = request.bytes();
  const auto send = [&](const std::byte* data, int to) {
    check(ncclSend(data, bytes, ncclUint8, to, handle_, request.stream), "send");
  };
  const auto recv = [&](std::byte* data, int from) {
    check(ncclRecv(data, bytes, ncclUint8, from, handle_, request.stream), "recv");
  };
  const auto piece = [&](int rank) { return static_cast<std::size_t>(rank) * bytes; };

  // Over one rank a reduction is a copy, and NCCL would refuse an average of 8-bit floats there.
  if (size_ == 1 && (kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::reduce_scatter))
    return check(ncclBroadcast(input, output, bytes, ncclUint8, 0, handle_, request.stream), "call");

  switch (kind) {
    case Kind::all_reduce:
      return check(ncclAllReduce(input, output, count, to_nccl(type), to_nccl(op), handle_, request.stream), "call");
    case Kind::reduce:
      // Only the root's is written, but argument checking wants a device pointer.
      output = const_cast<std::byte*>(input);
      return check(ncclReduce(input, output, count, to_nccl(type), to_nccl(op), peer, handle_, request.stream), "call");
    case Kind::reduce_scatter:
      return check(ncclReduceScatter(input, output, count, to_nccl(type), to_nccl(op), handle_, request.stream),
                   "call");
    case Kind::broadcast:
      return check(ncclBroadcast(input, output, bytes, ncclUint8, peer, handle_, request.stream), "call");
    case Kind::all_gather:
      return check(ncclAllGather(input, output, bytes, ncclUint8, handle_, request.stream), "call");
    case Kind::gather:
      send(input, peer);
      for (int rank = 0; rank_ == peer && rank < size_; ++rank) recv(output + piece(rank), rank);
      return;
    case Kind::scatter:
      for (int rank = 0; rank_ == peer && rank < size_; ++rank) send(input + piece(rank), rank);
      return recv(output, peer);
    case Kind::all_to_all:
      for (int rank = 0; rank < size_; ++rank) {
        send(input + piece(rank), rank);
        recv(output + piece(rank), rank);
      }
      return;
    case Kind::send: return send(input, peer);
    case Kind::recv: return recv(output, peer);
    default: throw Failure::own(fmt::format("{} does not run on NCCL", to_string(kind)));
  }
}

void Communicator::close() {
  if (handle_ == nullptr) return;
  const auto finalize = [handle = std::exchange(handle_, nullptr)] {
    ncclResult_t state = ncclCommFinalize(handle);
    if (state == ncclSuccess) ncclCommGetAsyncError(handle, &state);
    for (const auto deadline = Clock::now() + kFinalizeLimit; state == ncclInProgress && Clock::now() < deadline;) {
      std::this_thread::sleep_for(1ms);
      ncclCommGetAsyncError(handle, &state);
    }
    if (state == ncclSuccess) {
      ncclCommDestroy(handle);
    } else {
      ncclCommAbort(handle);
    }
  };
  teardown_.run(finalize, kTeardownLimit);
}

void Communicator::abort() {
  if (handle_ == nullptr) return;
  teardown_.run([handle = std::exchange(handle_, nullptr)] { ncclCommAbort(handle); }, kTeardownLimit);
}

}  // namespace detail
}  // namespace ddp
