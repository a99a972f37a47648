#include "collectives/group/state.hpp"

#include <algorithm>

#include "base/call_page.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/session.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {
namespace {

bool on_device(const Request& request) { return request.signature.memory == Memory::device; }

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
  const Request request = admit(call);
  const CallPage::Wait shown;
  if (on_device(request)) {
    launch(request)->wait();
  } else {
    run_on_host({&request, 1});
  }
}

Work GroupState::start(const Call& call) { return make_work({launch(admit(call))}); }

void GroupState::run(const Call& send, const Call& recv) {
  const std::array requests{admit(send), admit(recv)};
  const CallPage::Wait shown;
  const bool same_backend = (send.peer == rank_table().rank) == (recv.peer == rank_table().rank);
  const bool idle = !queue_of(requests[0]).busy() && !queue_of(requests[1]).busy();
  if (same_backend && idle && !on_device(requests[0]) && !on_device(requests[1])) return run_on_host(requests);
  launch_pair(requests).wait();
}

Work GroupState::start(const Call& send, const Call& recv) { return launch_pair({admit(send), admit(recv)}); }

Work GroupState::launch_pair(const std::array<Request, 2>& send_and_recv) {
  const auto& [send, recv] = send_and_recv;
  if (on_device(send) && on_device(recv)) return make_work({start_on_device(send_and_recv)});
  // The host's half goes first, because starting the device's may have to wait for the peer.
  auto work = make_work({launch(on_device(send) ? recv : send)});
  work.parts_.push_back(launch(on_device(send) ? send : recv));
  return work;
}

Request GroupState::admit(const Call& call) {
  try {
    Request request = validate(call, rank_table());
    if (context_.health.failed()) throw_public(context_.health.fail({}), request, rank_table());
    // Without a GPU of our own we cannot ask where a pointer lives, but a stream gives the intention away.
    const bool meant_for_device = call.stream != nullptr && !cuda::selected_device() && request.signature.count > 0;
    const Memory memory = meant_for_device ? Memory::device : request.signature.memory;
    const bool moves_nothing = request.signature.count == 0 && call.kind != Kind::barrier;
    if (choice(memory).backend == Backend::none && !moves_nothing) {
      throw UnavailableError(fmt::format("{}there is no back end for {} memory: {}",
                                         error_prefix(request, rank_table()),
                                         memory == Memory::host ? "host" : "device", choice(memory).problem));
    }
    if (on_device(request) && cuda::is_per_thread(request.stream)) {
      refuse(request,
             "NCCL launches from a thread of its own, to which cudaStreamPerThread is another stream; create one");
    }
    if (on_device(request) && cuda::is_capturing(request.stream)) {
      refuse(request, "the stream is being captured into a CUDA graph, where no deadline could be kept");
    }
    if (!request.signature.is_message()) request.sequence = ++collectives_by_memory_[static_cast<std::size_t>(memory)];
    request.timeout = timeout_;
    CallPage::own().post(to_string(call.kind), request.sequence, call.where);
    return request;
  } catch (const cuda::Error& error) {
    throw_public(context_.health.fail(Failure::own(error.what())), {.signature = {call.kind}, .where = call.where},
                 rank_table());
  }
}

void GroupState::refuse(const Request& request, const std::string& why) const {
  throw UsageError(error_prefix(request, rank_table()) + why);
}

WorkQueue& GroupState::queue_of(const Request& request) {
  const auto& signature = request.signature;
  return signature.is_message() ? message_lanes_[{signature.kind, signature.peer}] : collective_queue_;
}

void GroupState::run_on_host(std::span<const Request> requests) {
  for (const auto& request : requests) queue_of(request).drain();
  execute_on_host(requests);
}

void GroupState::execute_on_host(std::span<const Request> requests) {
  const Request& first = requests.front();
  const Request& last = requests.back();
  const bool to_self = first.signature.is_message() && first.signature.peer == rank_table().rank;
  HostBackend& backend = to_self || !host_ ? *local_ : *host_;
  if (!host_ && rank_table().size() > 1 && !to_self) return;  // Only calls that move nothing are let through to here.
  try {
    context_.health.check();
    if (!first.signature.is_message()) return backend.collective(first);
    backend.transfer(first.signature.kind == Kind::send ? &first : nullptr,
                     last.signature.kind == Kind::recv ? &last : nullptr);
  } catch (const Failure& failure) {
    throw_public(context_.health.fail(failure), last, rank_table());
  } catch (const std::exception& error) {
    throw_public(context_.health.fail(Failure::own(error.what())), last, rank_table());
  }
}

std::shared_ptr<Completion> GroupState::launch(const Request& request) {
  if (on_device(request)) return start_on_device({&request, 1});
  return queue_of(request).submit([this, request] { execute_on_host({&request, 1}); });
}

std::shared_ptr<Completion> GroupState::start_on_device(std::span<const Request> requests) {
  const auto self_messages = std::count_if(requests.begin(), requests.end(), [&](const Request& request) {
    return request.signature.is_message() && request.signature.peer == rank_table().rank;
  });
  if (self_messages == 1 || (self_messages == 2 && !same_message(requests[0].signature, requests[1].signature))) {
    refuse(requests.back(), "on the GPU, a message to this same rank needs one send_recv with equal buffers");
  }
  if (context_.check_calls && host_ && self_messages == 0) {
    std::vector<Request> comparisons(requests.begin(), requests.end());
    for (auto& comparison : comparisons) comparison.compare_only = true;
    run_on_host(comparisons);
  }
  return device_->start(requests);
}

Work GroupState::make_work(std::vector<std::shared_ptr<Completion>> parts) {
  Work work;
  work.group_ = shared_from_this();
  work.parts_ = std::move(parts);
  work.exceptions_at_start_ = std::uncaught_exceptions();
  return work;
}

}  // namespace ddp::detail
