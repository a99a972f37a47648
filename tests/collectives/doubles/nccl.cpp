// NCCL's double. A call stays in progress for two polls and reaches its stream only then. A blocking communicator polls
// by itself, and its first collective waits for all peers, as if to connect. A "kernel" blocks its stream until the
// peers have done their part or the communicator is aborted, and then looks finished either way.

#include <nccl.h>

#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "../worker/reference.hpp"
#include "nccl_network.hpp"

using ddp::test::Bytes;
using doubles::Network;
using doubles::rule;
using doubles::setting;
using doubles::Transfer;

namespace {

/// The calls of one group.
struct Kernel {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  /// 0 in a graph, which may run it any number of times.
  int number = 0;
  std::vector<std::function<void()>> collectives;
  std::vector<Transfer> messages;
};

thread_local int group_depth = 0;
thread_local Kernel open_group;

}  // namespace

struct ncclComm {
  ncclComm(const std::string& id, int own_rank, int ranks)
      : rank(own_rank),
        size(ranks),
        network(id, own_rank, ranks),
        message_network(id + "/messages", own_rank, ranks),
        setup_network(id + "/setup", own_rank, ranks) {}

  /// False after an abort.
  bool connect() {
    std::vector<std::byte> tokens(2 * size);
    std::vector<Transfer> transfers;
    for (int token = 0; token < 2 * size; ++token) {
      if (token / 2 != rank) transfers.push_back({token / 2, token % 2 == 0, &tokens[token], 1});
    }
    connected = exchange(setup_network, transfers);
    return connected;
  }

  /// False once the kernel must give up. Without an abort, a failed kernel never ends.
  bool exchange(Network& over, std::vector<Transfer> transfers) {
    const auto outcome = over.exchange(std::move(transfers));
    if (outcome == Network::Outcome::peer_closed)
      hang(setting("DOUBLE_NCCL_SEES_DEAD_PEERS", 0) != 0 ? ncclRemoteError : ncclSuccess);
    return outcome == Network::Outcome::done;
  }

  void hang(ncclResult_t result) {
    error = result;
    while (!network.aborted()) ::poll(nullptr, 0, 1);
  }

  /// Every rank's bytes, or nothing after an abort.
  std::vector<Bytes> all_gather(const void* own, std::size_t bytes) {
    const auto* first = static_cast<const std::byte*>(own);
    std::vector<Bytes> all(size, Bytes(first, first + bytes));
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      transfers.push_back({peer, true, all[rank].data(), bytes});
      transfers.push_back({peer, false, all[peer].data(), bytes});
    }
    return exchange(network, transfers) ? all : std::vector<Bytes>();
  }

  void start_up(const std::array<char, 128>& gpu) {
    network.connect();
    message_network.connect();
    setup_network.connect();
    const auto gpus = all_gather(gpu.data(), gpu.size());
    const int version = setting("DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE);
    const auto versions = all_gather(&version, sizeof(version));
    if (network.aborted()) return;
    const bool may_share = version >= 23000 && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) != 0;
    const bool valid = (may_share || std::set(gpus.begin(), gpus.end()).size() == gpus.size()) &&
                       std::set(versions.begin(), versions.end()).size() == 1;
    if (!valid) error = ncclInvalidUsage;
    if (setting("DOUBLE_NCCL_FAILS_AT", -1) == 0) error = ncclSystemError;
    started = true;
  }

  int rank;
  int size;
  int device = 0;
  Network network;
  Network message_network;  // As in NCCL, a receive never takes a collective's bytes.
  Network setup_network;
  std::vector<std::unique_ptr<Kernel>> captured;
  bool connected = false;
  int calls = 0;
  int calls_on_main_thread = 0;
  std::thread starter;
  std::mutex caller;
  std::atomic<bool> started{false};
  std::atomic<ncclResult_t> error{ncclSuccess};
  std::atomic<int> kernels_finished{0};
  int kernels_launched = 0;
  std::unique_ptr<Kernel> unlaunched;
  int polls_left = 0;
  /// What the caller has been told.
  ncclResult_t reported = ncclInProgress;
  bool blocking = false;
  bool finalized = false;
  bool released = false;
};

namespace {

/// Communicators are kept to the end, so that a use after release is caught.
std::vector<ncclComm_t>& all_communicators() {
  static auto* const all = new std::vector<ncclComm_t>;
  return *all;
}

std::unique_lock<std::mutex> enter(ncclComm_t comm) {
  std::unique_lock lock(comm->caller, std::try_to_lock);
  rule(lock.owns_lock(), "two threads are inside NCCL with one communicator");
  rule(!comm->released, "a communicator was used after its abort or destruction");
  return lock;
}

ncclResult_t await(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  for (; state == ncclInProgress; std::this_thread::yield()) ncclCommGetAsyncError(comm, &state);
  return state;
}

void require_ready(ncclComm_t comm) {
  rule(comm->reported != ncclInProgress, "a call was made while the one before was in progress");
  rule(comm->reported == ncclSuccess, "after an error, only ncclCommAbort is allowed");
}

void run_messages(ncclComm_t comm, std::vector<Transfer> messages) {
  std::array<std::vector<Transfer>, 2> own;
  for (const auto& message : messages) {
    if (message.peer == comm->rank) own[message.sending ? 1 : 0].push_back(message);
  }
  rule(own[0].size() == own[1].size(), "a send to oneself needs its recv in the same group");
  for (std::size_t i = 0; i < own[0].size(); ++i) std::memmove(own[0][i].data, own[1][i].data, own[0][i].bytes);
  std::erase_if(messages, [&](const Transfer& message) { return message.peer == comm->rank; });
  comm->exchange(comm->message_network, messages);
}

void run_kernel(void* data) {
  auto* kernel = static_cast<Kernel*>(data);
  const std::unique_ptr<Kernel> owned(kernel->number > 0 ? kernel : nullptr);
  auto* comm = kernel->comm;
  // A communicator's kernels run in the order of their launch, even on different streams.
  while (comm->kernels_finished + 1 < kernel->number && !comm->network.aborted()) ::poll(nullptr, 0, 1);
  if (owned && kernel->number == setting("DOUBLE_NCCL_FAILS_AT", -1)) comm->hang(ncclSystemError);
  for (const auto& collective : kernel->collectives) collective();
  run_messages(comm, kernel->messages);
  if (owned) ++comm->kernels_finished;
}

void require_on_device(ncclComm_t comm, const void* buffer, std::size_t bytes) {
  for (const std::size_t offset : {std::size_t{0}, bytes - 1}) {
    cudaPointerAttributes attributes{};
    cudaPointerGetAttributes(&attributes, static_cast<const char*>(buffer) + offset);
    rule(attributes.type == cudaMemoryTypeDevice && attributes.device == comm->device,
         "a buffer is not on the communicator's device");
  }
}

ncclResult_t add_to_group(ncclComm_t comm, cudaStream_t stream, const auto& add) {
  ncclGroupStart();
  {
    const auto lock = enter(comm);
    require_ready(comm);
    rule(!comm->finalized, "an operation after ncclCommFinalize");
    rule(open_group.comm == nullptr || open_group.stream == stream, "the double has one stream to a group");
    open_group.comm = comm;
    open_group.stream = stream;
    add(open_group);
  }
  return ncclGroupEnd();
}

ddp::DataType from_nccl(ncclDataType_t type) {
  using enum ddp::DataType;
  // In the order of nccl.h.
  return std::array{int8,    uint8,   int32,   uint32,   int64,       uint64,
                    float16, float32, float64, bfloat16, float8_e4m3, float8_e5m2}
      .at(type);
}

ddp::Op from_nccl(ncclRedOp_t op) {
  using enum ddp::Op;
  return std::array{sum, product, max, min, average}.at(op);
}

/// Gives every rank every rank's input. `finish` picks this rank's output from them.
ncclResult_t add_collective(ncclComm_t comm, cudaStream_t stream, const void* input, std::size_t input_bytes,
                            void* output, const std::function<Bytes(std::vector<Bytes>&)>& finish) {
  return add_to_group(comm, stream, [&](Kernel& kernel) {
    require_on_device(comm, input, input_bytes);
    kernel.collectives.emplace_back([=] {
      auto inputs = comm->all_gather(input, input_bytes);
      Bytes result = inputs.empty() ? Bytes() : finish(inputs);
      if (result.empty()) return;
      if (setting("DOUBLE_NCCL_CORRUPTS", 0) != 0) result.back() ^= std::byte{0x10};
      std::memcpy(output, result.data(), result.size());
    });
  });
}

/// Reduces from the last rank to the first: NCCL's order is not the host back ends'.
Bytes reduce(const std::vector<Bytes>& inputs, ncclDataType_t type, ncclRedOp_t op) {
  return ddp::test::reference_reduce({inputs.rbegin(), inputs.rend()}, from_nccl(type), from_nccl(op));
}

/// With one rank NCCL averages in a kernel of its own, which lacks the 8-bit floats.
bool is_refused(ncclComm_t comm, ncclDataType_t type, ncclRedOp_t op) {
  return comm->size == 1 && op == ncclAvg && from_nccl(type) >= ddp::DataType::float8_e4m3;
}

std::size_t bytes_of(std::size_t count, ncclDataType_t type) { return count * size_of(from_nccl(type)); }

ncclResult_t add_message(ncclComm_t comm, cudaStream_t stream, Transfer message) {
  return add_to_group(comm, stream, [&](Kernel& kernel) {
    rule(message.peer >= 0 && message.peer < comm->size, "a peer outside the communicator");
    require_on_device(comm, message.data, message.bytes);
    kernel.messages.push_back(message);
  });
}

ncclResult_t release(ncclComm_t comm, const char* how) {
  comm->network.abort();
  comm->message_network.abort();
  comm->setup_network.abort();
  if (setting("DOUBLE_NCCL_COUNTS_CALLS", 0) != 0)
    std::fprintf(stderr, "double: %d of %d calls on the main thread\n", comm->calls_on_main_thread, comm->calls);
  while (!comm->captured.empty() && doubles_live_graphs() > 0) ::poll(nullptr, 0, 1);
  comm->starter.join();
  comm->released = true;
  doubles::trace(std::string("communicator ") + how);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = setting("DOUBLE_NCCL_VERSION", NCCL_VERSION_CODE);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage      ? "invalid usage"
         : result == ncclInvalidArgument ? "invalid argument"
         : result == ncclRemoteError     ? "remote process exited or there was a network error"
                                         : "unhandled system error";
}

const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  // The zero in the middle catches an id that is passed on as a C string.
  *id = {};
  std::snprintf(id->internal + 8, 64, "nccl-double-%d-%u", ::getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* out, int size, ncclUniqueId id, int rank) {
  rule(std::string_view(id.internal + 8).starts_with("nccl-double"), "the id is not from ncclGetUniqueId");
  auto* comm = *out = all_communicators().emplace_back(new ncclComm(id.internal + 8, rank, size));
  cudaGetDevice(&comm->device);
  std::array<char, 128> gpu{};
  cudaDeviceGetPCIBusId(gpu.data(), 16, comm->device);
  if (const char* host = std::getenv("NCCL_HOSTID")) std::string_view(host).copy(&gpu[16], gpu.size() - 16);
  comm->starter = std::thread([comm, gpu] { comm->start_up(gpu); });
  comm->blocking = setting("NCCL_COMM_BLOCKING", 1) != 0;
  return comm->blocking ? await(comm) : ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto lock = enter(comm);
  if (comm->polls_left > 0) --comm->polls_left;
  if (comm->polls_left == 0 && comm->unlaunched) {
    Kernel* kernel = comm->unlaunched.release();
    auto capture = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(kernel->stream, &capture);
    if (capture == cudaStreamCaptureStatusNone) {
      kernel->number = ++comm->kernels_launched;
    } else {
      comm->captured.emplace_back(kernel);
    }
    cudaLaunchHostFunc(kernel->stream, run_kernel, kernel);
  }
  const bool busy = !comm->started || comm->polls_left > 0;
  *state = comm->reported = comm->error != ncclSuccess ? comm->error.load() : busy ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  rule(group_depth > 0, "ncclGroupEnd without ncclGroupStart");
  --group_depth;
  if (group_depth > 0 || open_group.comm == nullptr) return ncclSuccess;
  auto* comm = open_group.comm;
  auto kernel = std::make_unique<Kernel>(std::exchange(open_group, {}));
  ++comm->calls;
  if (::gettid() == ::getpid()) ++comm->calls_on_main_thread;
  // Only an abort from another thread ends these two waits.
  if (comm->calls == setting("DOUBLE_NCCL_STALLS_AT", -1)) comm->hang(ncclSuccess);
  if (comm->blocking && !comm->connected && !kernel->collectives.empty()) comm->connect();
  if (comm->network.aborted() || comm->setup_network.aborted()) return ncclSystemError;
  auto lock = enter(comm);
  comm->unlaunched = std::move(kernel);
  comm->polls_left = 3;
  comm->reported = ncclInProgress;
  lock.unlock();
  return comm->blocking ? await(comm) : ncclInProgress;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const auto lock = enter(comm);
  require_ready(comm);
  comm->finalized = true;
  comm->polls_left = 3;
  return comm->reported = ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const auto lock = enter(comm);
  require_ready(comm);
  rule(comm->kernels_finished == comm->kernels_launched, "ncclCommDestroy would wait for unfinished operations");
  return release(comm, "destroyed");
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const auto lock = enter(comm);
  return release(comm, "aborted");
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  if (is_refused(comm, type, op)) return ncclInvalidArgument;
  return add_collective(comm, stream, input, bytes_of(count, type), output,
                        [=](auto& inputs) { return reduce(inputs, type, op); });
}

ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  if (is_refused(comm, type, op)) return ncclInvalidArgument;
  return add_collective(comm, stream, input, bytes_of(count, type), output,
                        [=](auto& inputs) { return comm->rank == root ? reduce(inputs, type, op) : Bytes(); });
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  if (is_refused(comm, type, op)) return ncclInvalidArgument;
  const std::size_t piece = bytes_of(count, type);
  return add_collective(comm, stream, input, piece * comm->size, output, [=](auto& inputs) {
    for (Bytes& all : inputs) all = Bytes(all.data() + comm->rank * piece, all.data() + (comm->rank + 1) * piece);
    return reduce(inputs, type, op);
  });
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add_collective(comm, stream, input, bytes_of(count, type), output,
                        [=](auto& inputs) { return inputs.at(root); });
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return add_collective(comm, stream, input, bytes_of(count, type), output, [](auto& inputs) {
    Bytes all;
    for (const Bytes& piece : inputs) all.insert(all.end(), piece.begin(), piece.end());
    return all;
  });
}

ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_message(comm, stream,
                     {peer, true, static_cast<std::byte*>(const_cast<void*>(data)), bytes_of(count, type)});
}

ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_message(comm, stream, {peer, false, static_cast<std::byte*>(data), bytes_of(count, type)});
}
