#include <condition_variable>
#include <deque>

#include "collectives/core/backend.hpp"

namespace ddp::detail {
namespace {

class LocalBackend final : public HostBackend {
 public:
  explicit LocalBackend(GroupContext& context) : context_(context) {}

  /// Over one rank, every collective is the identity.
  void collective(const Request& request) override {
    copy_bytes(request.output, request.input, request.varying ? request.varying->to[0].bytes : request.bytes());
  }

  void transfer(const Request* send, const Request* recv) override {
    std::unique_lock lock(mutex_);
    if (send != nullptr) {
      messages_.push_back({CallRecord(*send), {send->input, send->input + send->bytes()}});
      arrived_.notify_all();
    }
    if (recv == nullptr) return;
    const int self = context_.rank_table.rank;
    for (const WaitDeadline wait_deadline(context_, *recv); messages_.empty(); arrived_.wait_for(lock, kTick)) {
      wait_deadline.check({self});
    }
    const auto message = std::move(messages_.front());
    messages_.pop_front();
    if (!same_message(message.call.signature, recv->signature)) {
      throw Failure::mismatch(context_.rank_table, self, message.call, self, CallRecord(*recv));
    }
    copy_bytes(recv->output, message.bytes.data(), message.bytes.size());
  }

  bool is_gone(int) override { return false; }

 private:
  struct Message {
    CallRecord call;
    std::vector<std::byte> bytes;
  };

  GroupContext& context_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Message> messages_;
};

}  // namespace

std::unique_ptr<HostBackend> make_local_backend(GroupContext& context) {
  return std::make_unique<LocalBackend>(context);
}

}  // namespace ddp::detail
