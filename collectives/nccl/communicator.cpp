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
  const auto made = std::make_shared<ncclComm_t>();
  run_watched([made, unique_id, rank = rank_, size = size_] {
 try {
 check_nccl(ncclCommInitRank(made.get(), size, unique_id, rank), "start-up");
 } catch (const Failure&) {
   if (*made != nullptr) ncclCommAbort(*made);
   throw;
 } }, look);
  handle_ = *made;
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
  teardown_.run(finalize, kTeardownLimit);
}

// NCCL asks that no thread be in one of its calls during an abort. But a call that waits for a peer, or for room behind
// a stuck kernel, ends only through the abort. PyTorch's watchdog relies on that too.
void Communicator::abort() {
  if (handle_ == nullptr) return;
  for (const auto deadline = Clock::now() + kCallLimit; is_in_call() && Clock::now() < deadline;) std::this_thread::sleep_for(1ms);
  teardown_.run([handle = std::exchange(handle_, nullptr)] { ncclCommAbort(handle); }, kTeardownLimit);
}

}  // namespace detail
}  // namespace ddp
