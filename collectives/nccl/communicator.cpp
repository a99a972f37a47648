#include "collectives/nccl/communicator.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "base/text.hpp"
#include "collectives/core/context.hpp"
#include "collectives/core/threads.hpp"
#include "collectives/nccl/calls.hpp"
#include "gpu/runtime/runtime.hpp"

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 0), "ncclCommFinalize needs NCCL 2.14");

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
constexpr Duration kCallLimit = 1s;
constexpr Duration kTeardownLimit = 2 * kFinalizeLimit;

}  // namespace

void run_watched(std::function<void()> call, const std::function<void()>& look) {
  std::packaged_task<void()> task([call = std::move(call)]() mutable {
    cuda::ignore_captures();
    std::exchange(call, {})();
  });
  auto result = task.get_future();
  start_thread("ddp-nccl-call", std::move(task)).detach();
  while (result.wait_for(kTick / 2) != std::future_status::ready) look();
  result.get();
}

std::string Communicator::make_id() {
  ncclUniqueId id;
  check_nccl(ncclGetUniqueId(&id), "start-up");
  return {id.internal, sizeof(id.internal)};
}

void Communicator::connect(const std::string& id, const std::function<void()>& look) {
  ncclUniqueId unique_id{};
  id.copy(unique_id.internal, sizeof(unique_id.internal));
  // If nobody takes it, because the start failed or came too late, it is aborted.
  const auto made = std::make_shared<std::unique_ptr<ncclComm, decltype(&ncclCommAbort)>>(nullptr, ncclCommAbort);
  const auto start = [made, unique_id, rank = rank_, size = size_] {
    ncclComm_t handle = nullptr;
    const ncclResult_t result = ncclCommInitRank(&handle, size, unique_id, rank);
    made->reset(handle);
    check_nccl(result, "start-up");
  };
  run_watched(start, look);
  handle_ = made->release();
  for (; in_progress(); std::this_thread::sleep_for(1ms)) look();
}

bool Communicator::in_progress() const {
  ncclResult_t state = ncclSuccess;
  check_nccl(ncclCommGetAsyncError(handle_, &state), "error query");
  check_nccl(state, "operation");
  return state == ncclInProgress;
}

std::function<void()> Communicator::prepare(std::span<const Request> requests) {
  auto token = std::make_shared<int>();
  call_in_progress_ = token;
  return [token, target = NcclTarget{handle_, rank_, size_}, copies = std::vector(requests.begin(), requests.end())] {
    enqueue(target, copies);
  };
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
  end(finalize);
}

// NCCL asks that no thread be in one of its calls during an abort. But a call that waits for a peer, or for room behind
// a stuck kernel, ends only through the abort. PyTorch's watchdog relies on that too.
void Communicator::abort() {
  if (handle_ == nullptr) return;
  for (const auto deadline = Clock::now() + kCallLimit; is_in_call() && Clock::now() < deadline;)
    std::this_thread::sleep_for(1ms);
  end([handle = std::exchange(handle_, nullptr)] { ncclCommAbort(handle); });
}

void Communicator::end(std::function<void()> steps) {
  if (has_graphs_) return teardown_.start(std::move(steps));
  teardown_.run(std::move(steps), kTeardownLimit);
}

}  // namespace detail
}  // namespace ddp
