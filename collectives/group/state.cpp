#include "collectives/group/state.hpp"

#include <algorithm>

#include "base/call_page.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/session.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {
namespace {

bool on_device(const Request& request) { return request.signature.memory == Memory::device; }

/// A message of this size is buffered on its way, so its sender does not wait for the recv.
constexpr std::size_t kSmallMessage = 1024;

}  // namespace

GroupState::~GroupState() {
  const auto busy = [](const auto& entry) { return entry.second.busy(); };
  if (collective_queue_.busy() || std::any_of(message_lanes_.begin(), message_lanes_.end(), busy)) {
    cancel("the group was dropped while an operation was unfinished; wait for each Work first");
  }
}

void GroupState::leave() {
  if (device_) device_->leave();
  for (const auto& known : parts_) {
    if (const auto part = known.lock()) part->leave();
  }
}

void GroupState::leave_store() {
  if (session_) session_->leave();
}

void GroupState::run(const Call& call) {
  Request request = admit_now(call);
  const CallPage::Wait shown;
  if (on_device(request)) return launch({&request, 1}).wait();
  number(request);
  run_on_host({&request, 1});
}

void GroupState::run(const Call& send, const Call& recv) {
  std::array requests{admit_now(send), admit_now(recv)};
  const CallPage::Wait shown;
  HostBackend& backend = backend_of(requests[0]);
  if (on_device(requests[0]) || on_device(requests[1]) || &backend != &backend_of(requests[1]) ||
      !backend.can_pair(send.peer, recv.peer) || queue_of(requests[0]).busy() || queue_of(requests[1]).busy()) {
    return launch(requests).wait();
  }
  for (auto& request : requests) number(request);
  run_on_host(requests);
}

Work GroupState::start(const Call& call) {
  std::array requests{admit(call)};
  return start(requests);
}

Work GroupState::start(const Call& send, const Call& recv) {
  std::array requests{admit(send), admit(recv)};
  return start(requests);
}

Work GroupState::start(std::span<Request> requests) {
  if (!batch_) return launch(requests);
  if (requests[0].signature.kind == Kind::watch) refuse(requests[0], "it cannot be part of a batch");
  batch_->requests.insert(batch_->requests.end(), requests.begin(), requests.end());
  return work_of(batch_);
}

void GroupState::begin_batch() {
  if (batch_) throw UsageError("a batch cannot begin inside another one of the same group");
  batch_ = std::make_shared<Batch>();
}

Work GroupState::end_batch() {
  if (!batch_) throw UsageError("no batch has begun on this group");
  const auto batch = std::exchange(batch_, nullptr);
  batch->parts = launch(batch->requests).parts_;
  return work_of(batch);
}

Work GroupState::launch(std::span<Request> requests) {
  std::vector<Request> for_device;
  std::ranges::copy_if(requests, std::back_inserter(for_device), on_device);
  if (!for_device.empty()) check_device_calls(for_device);
  // If a later part cannot start, this stops the earlier ones. The host's go first, because starting the device's may
  // have to wait for a peer.
  Work work;
  for (auto& request : requests) {
    if (on_device(request)) continue;
    number(request);
    if (auto part = start_on_host(request)) add_part(work, std::move(part));
  }
  for (auto& request : for_device) number(request);
  if (!for_device.empty()) add_part(work, start_on_device(for_device));
  return work;
}

Request GroupState::admit(const Call& call) {
  try {
    Request request = validate(call, rank_table());
    if (context_.health.failed()) throw_public(context_.health.fail({}), request, rank_table());
    // Without a GPU of our own we cannot ask where a pointer lives, but a stream gives the intention away.
    const bool moves_data = request.signature.count > 0 || request.varying;
    const bool meant_for_device = call.stream != nullptr && !cuda::selected_device() && moves_data;
    if ((meant_for_device || on_device(request)) && device_choice_.backend == Backend::none) {
      throw UnavailableError(fmt::format("{}there is no back end for device memory: {}",
                                         error_prefix(request, rank_table()), device_choice_.problem));
    }
    if (on_device(request)) {
      check_stream(request);
    } else if (call.stream != nullptr && moves_data && !warned_of_capture_ && cuda::is_capturing(call.stream)) {
      warned_of_capture_ = true;
      warn(error_prefix(request, rank_table()) +
           "the buffer is in host memory, so this runs now and is no part of the CUDA graph");
    }
    request.timeout = timeout_;
    return request;
  } catch (const cuda::Error& error) {
    throw_public(context_.health.fail(Failure::own(error.what())), {.signature = {call.kind}, .where = call.where},
                 rank_table());
  }
}

Request GroupState::admit_now(const Call& call) {
  Request request = admit(call);
  if (batch_) refuse(request, "nothing in a batch runs before its end, so it takes only asynchronous calls");
  return request;
}

void GroupState::check_stream(const Request& request) const {
  if (cuda::is_per_thread(request.stream))
    refuse(request,
           "a call may be queued by another thread, to which cudaStreamPerThread is another stream; create one");
  if (request.signature.kind == Kind::watch && cuda::is_capturing(request.stream))
    refuse(request, "the stream is being captured; watch it after the graph's launch");
}

void GroupState::number(Request& request) {
  const auto& signature = request.signature;
  if (!signature.is_message() && signature.kind != Kind::watch)
    request.sequence = ++collectives_by_memory_[static_cast<std::size_t>(signature.memory)];
  CallPage& page = CallPage::own();
  page.post_group(id_, rank_table().group);
  page.post(to_string(signature.kind), request.sequence, request.where.file, request.where.line);
}

void GroupState::refuse(const Request& request, const std::string& why) const {
  throw UsageError(error_prefix(request, rank_table()) + why);
}

WorkQueue& GroupState::queue_of(const Request& request) {
  const auto& signature = request.signature;
  if (!signature.is_message()) return collective_queue_;
  return message_lanes_.try_emplace({signature.kind, signature.peer}, execute_).first->second;
}

HostBackend& GroupState::backend_of(const Request& request) {
  const bool to_self = request.signature.is_message() && request.signature.peer == rank_table().rank;
  return to_self || !host_ ? *local_ : *host_;
}

void GroupState::guard_host(const Request& request, const auto& steps) {
  try {
    context_.health.check();
    steps();
  } catch (const Failure& failure) {
    throw_public(context_.fail(failure), request, rank_table());
  } catch (const std::exception& error) {
    throw_public(context_.health.fail(Failure::own(error.what())), request, rank_table());
  }
}

void GroupState::run_on_host(std::span<const Request> requests) {
  for (const auto& request : requests) queue_of(request).drain();
  execute_on_host(requests);
}

void GroupState::execute_on_host(std::span<const Request> requests) {
  const Request& first = requests.front();
  const Request& last = requests.back();
  guard_host(last, [&] {
    HostBackend& backend = backend_of(first);
    if (!first.signature.is_message()) return backend.collective(first);
    backend.transfer(first.signature.kind == Kind::send ? &first : nullptr,
                     last.signature.kind == Kind::recv ? &last : nullptr);
  });
  context_.end_wait();
}

std::shared_ptr<Completion> GroupState::start_on_host(const Request& request) {
  WorkQueue& queue = queue_of(request);
  const bool is_small_message = request.signature.is_message() && request.bytes() <= kSmallMessage;
  if (is_small_message && !queue.busy()) {
    try {
      bool moved = false;
      guard_host(request, [&] { moved = backend_of(request).try_transfer(request); });
      if (moved) return nullptr;
    } catch (const CommunicationError&) {  // NOLINT(bugprone-empty-catch): the job below throws it again, in wait()
    }
  }
  const bool can_wait = is_small_message && request.signature.kind == Kind::recv;
  return queue.submit(request, can_wait ? WorkQueue::Start::soon : WorkQueue::Start::now);
}

void GroupState::check_device_calls(std::span<const Request> requests) const {
  std::array<std::vector<Signature>, 2> own_messages;
  for (const auto& request : requests) {
    const auto& signature = request.signature;
    if (request.stream != requests.front().stream)
      refuse(request, "the calls of a batch on device memory must share one stream");
    if (signature.is_message() && signature.peer == rank_table().rank)
      own_messages[signature.kind == Kind::send ? 0 : 1].push_back(signature);
  }
  if (!std::ranges::equal(own_messages[0], own_messages[1], same_message)) {
    refuse(requests.back(),
           "on the GPU, a message to this same rank needs one send_recv, or one batch, with equal buffers");
  }
}

std::shared_ptr<Completion> GroupState::start_on_device(std::span<const Request> requests) {
  if (context_.check_calls) {
    Completions comparisons;
    for (Request comparison : requests) {
      if (&backend_of(comparison) == local_.get() || comparison.signature.kind == Kind::watch) continue;
      comparison.compare_only = true;
      comparison.varying.reset();
      if (auto part = start_on_host(comparison)) comparisons.push_back(std::move(part));
    }
    wait_for_all(comparisons);
  }
  return device_->start(requests);
}

void GroupState::add_part(Work& work, std::shared_ptr<Completion> part) {
  if (work.parts_.empty()) {
    work.group_ = shared_from_this();
    work.exceptions_at_start_ = std::uncaught_exceptions();
  }
  work.parts_.push_back(std::move(part));
}

Work GroupState::work_of(std::shared_ptr<Completion> part) {
  Work work;
  add_part(work, std::move(part));
  return work;
}

}  // namespace ddp::detail
