// Gives NCCL's operations an end. Each is followed by an event on its stream. Whoever waits polls that event,
// NCCL's error state, the peers' signs of life and the deadline. A watchdog does the same while nobody waits,
// so that the abort also frees a program that is blocked in CUDA.
//
// A thread that is blocked in CUDA, as in cudaFree behind a stuck operation, can block every other thread's CUDA calls.
// So operations are queued, and events are made, recorded and queried, outside the mutex. A backstop keeps the
// deadlines while one of those calls is blocked.

#include <algorithm>
#include <condition_variable>
#include <list>

#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/core/threads.hpp"
#include "collectives/nccl/communicator.hpp"
#include "collectives/nccl/known_calls.hpp"
#include "collectives/nccl/lost_peers.hpp"
#include "collectives/nccl/nccl.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {
namespace {

/// How long the last operations may run when an exception or the exit drops their group. Otherwise they have their
/// timeout.
constexpr Duration kDrainLimit = 5s;
constexpr Duration kBackstopInterval = 1s;

/// Gives up a mutex that is held, for its scope.
class Unlocked {
 public:
  explicit Unlocked(std::mutex& mutex) : mutex_(mutex) { mutex_.unlock(); }
  Unlocked(Unlocked&&) = delete;
  ~Unlocked() { mutex_.lock(); }

 private:
  std::mutex& mutex_;
};

/// Yields at first, for latency, and then sleeps for a hundredth of the time waited so far.
void back_off(TimePoint since) {
  const auto waited = Clock::now() - since;
  if (waited < 5ms) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<Duration>(waited / 100, 5ms));
}

struct Operation {
  Operation(GroupContext& context, const Request& first)
      : request(first), wait_deadline(std::in_place, context, request) {}

  Request request;
  LostPeers::Numbers numbers;
  std::optional<cuda::Event> end;
  /// Started anew when the operations before it have finished.
  std::optional<WaitDeadline> wait_deadline;
  std::weak_ptr<Completion> handle;
  bool succeeded = false;
};

using Operations = std::list<std::shared_ptr<Operation>>;

/// Operations on one stream finish in order, so one query per stream is enough when nothing has.
Operations find_finished(Operations operations) {
  cuda::enter_device();
  std::vector<Stream> busy;
  operations.remove_if([&](const auto& operation) {
    const Stream stream = operation->request.stream;
    if (std::find(busy.begin(), busy.end(), stream) != busy.end()) return true;
    const bool finished = operation->end->reached();
    if (!finished) busy.push_back(stream);
    return !finished;
  });
  return operations;
}

class Finished final : public Completion {
 public:
  bool done() override { return true; }
  void wait() override {}
};

std::string share_id(const RankTable& rank_table, Bootstrap& bootstrap) {
  cuda::enter_device();
  return bootstrap.broadcast("nccl_id", rank_table.rank == 0 ? Communicator::make_id() : "");
}

class NcclBackend final : public DeviceBackend {
 public:
  NcclBackend(GroupContext& context, Bootstrap& bootstrap, HostBackend* host) : context_(context), host_(host) {
    const auto id = share_id(context.rank_table, bootstrap);
    Operation connecting(context, bootstrap.request());
    connecting.numbers = lost_peers_.number({&connecting.request, 1});
    guard(connecting, [&] { communicator_.connect(id, [&] { look_for_trouble(connecting); }); });
    context.health.check();
    watchdog_ = start_thread("ddp-nccl-watch", [this] { watch(); });
    try {
      backstop_ = start_thread("ddp-nccl-backup", [this] { back_up(); });
    } catch (...) {
      stop_threads();
      throw;
    }
  }

  ~NcclBackend() override {
    try {
      drain_and_close();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the communicator's destructor aborts it
    }
    stop_threads();
  }

  void leave() override {
    const std::lock_guard lock(mutex_);
    leaving_ = true;
    poll();
    if (running_.empty() && !context_.health.failed()) lost_peers_.say_farewell();
  }

  std::shared_ptr<Completion> start(std::span<const Request> requests) override {
    const auto operation = std::make_shared<Operation>(context_, requests.back());
    const std::lock_guard lock(mutex_);
    bool is_captured = false;
    guard(*operation, [&] {
      context_.health.check();
      // A captured operation runs later, any number of times. And a query would ruin the capture.
      is_captured = is_capturing(operation->request.stream);
      if (is_captured) {
        communicator_.note_capture();
      } else {
        retire_finished();
        operation->end = take_event();
      }
      operation->numbers = lost_peers_.number(requests);
      context_.health.check();
      if (operation->request.signature.kind != Kind::watch) enqueue(operation, requests, is_captured);
      if (is_captured) return;
      record_end(*operation);
      context_.health.check();
      running_.push_back(operation);
      if (watchdog_parked_) changed_.notify_one();
    });
    queuing_.reset();
    throw_if_failed(*operation);
    if (is_captured) return std::make_shared<Finished>();
    auto handle = std::make_shared<Handle>(*this, operation);
    operation->handle = handle;
    return handle;
  }

 private:
  class Handle final : public Completion {
   public:
    Handle(NcclBackend& backend, std::shared_ptr<Operation> operation)
        : backend_(backend), operation_(std::move(operation)) {}

    bool done() override {
      const std::lock_guard lock(backend_.mutex_);
      if (!operation_->succeeded) backend_.poll();
      return operation_->succeeded || backend_.running_.empty();
    }

    void wait() override {
      for (const auto since = Clock::now(); !done();) back_off(since);
      if (!operation_->succeeded) backend_.throw_if_failed(*operation_);
    }

   private:
    NcclBackend& backend_;
    std::shared_ptr<Operation> operation_;
  };

  void drain_and_close() {
    const std::lock_guard lock(mutex_);
    const auto last = running_.empty() ? nullptr : running_.back();
    const auto since = Clock::now();
    const auto limit = leaving_ || std::uncaught_exceptions() > 0 ? since + kDrainLimit : kNever;
    while (!running_.empty() && Clock::now() < limit) {
      poll();
      const Unlocked unlocked(mutex_);
      back_off(since);
    }
    if (last && !last->succeeded)
      warn(error_prefix(last->request, context_.rank_table) + "aborted, as its group was dropped");
    if (!running_.empty() || context_.health.failed()) return abort();
    lost_peers_.say_farewell();
    communicator_.close();
  }

  void abort() {
    communicator_.abort();
    running_.clear();
  }

  void stop_threads() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_one();
    stopped_.notify_one();
    watchdog_.join();
    if (backstop_.joinable()) backstop_.join();
  }

  bool is_capturing(Stream stream) {
    const Unlocked unlocked(mutex_);
    cuda::enter_device();
    return cuda::is_capturing(stream);
  }

  /// A capture may register the buffers with the peers, so it is never known not to wait.
  void enqueue(const std::shared_ptr<Operation>& operation, std::span<const Request> requests, bool is_captured) {
    auto call = communicator_.prepare(requests);
    if (!is_captured && known_calls_.add(requests)) {
      queuing_ = operation;
      const Unlocked unlocked(mutex_);
      std::exchange(call, {})();
    } else {
      run_watched(std::exchange(call, {}), [&] { look_for_trouble(*operation); });
    }
    context_.health.check();
    for (const auto since = Clock::now(); communicator_.in_progress(); back_off(since)) look_for_trouble(*operation);
  }

  void record_end(Operation& operation) {
    const Unlocked unlocked(mutex_);
    operation.end->record(operation.request.stream);
  }

  cuda::Event take_event() {
    if (spare_events_.empty()) {
      const Unlocked unlocked(mutex_);
      return {};
    }
    cuda::Event spare = std::move(spare_events_.back());
    spare_events_.pop_back();
    return spare;
  }

  void throw_if_failed(const Operation& operation) const {
    try {
      context_.health.check();
    } catch (const Failure& failure) {
      throw_public(failure, operation.request, context_.rank_table);
    }
  }

  /// Turns any error into the group's failure, and aborts. The failure comes first, because an aborted
  /// operation looks finished to its stream.
  void guard(const Operation& operation, const auto& steps) {
    try {
      return steps();
    } catch (const Failure& seen) {
      fail(blame_peer(seen, operation), operation);
    } catch (const cuda::Error& error) {
      fail(Failure::own(error.what()), operation);
    }
    abort();
  }

  void fail(const Failure& seen, const Operation& operation) {
    if (auto first = host_ != nullptr ? host_->shared_failure() : std::nullopt) {
      context_.health.fail(std::move(*first));
      return;
    }
    const auto cause = context_.settle(seen, operation.request);
    if (host_ != nullptr) host_->share(cause);
  }

  /// NCCL's errors do not name ranks, and a peer's death may come as a plain system error.
  Failure blame_peer(const Failure& seen, const Operation& operation) {
    if (!seen.ranks.empty() || seen.type == Failure::Type::timeout || context_.health.failed()) return seen;
    std::this_thread::sleep_for(2 * kTick);  // A dying process closes its sockets one after the other.
    return lost_peers_.find(operation.numbers, operation.request.signature.kind).value_or(seen);
  }

  void poll() {
    for (const auto since = Clock::now(); querying_ && !running_.empty();) {
      const Unlocked unlocked(mutex_);
      back_off(since);
    }
    if (running_.empty()) return;
    const auto oldest = running_.front();
    guard(*oldest, [&] {
      retire_finished();
      if (!running_.empty() && running_.front() == oldest) check_on(*oldest);
    });
  }

  void check_on(const Operation& oldest) {
    context_.health.check();
    if (!communicator_.is_in_call()) communicator_.in_progress();
    look_for_trouble(oldest);
  }

  /// One thread at a time does this, so that no event is used again while it is queried.
  void retire_finished() {
    if (running_.empty() || querying_) return;
    const auto oldest = running_.front();
    querying_ = true;
    ++queries_;
    auto finished = running_;
    {
      const Unlocked unlocked(mutex_);
      finished = find_finished(std::move(finished));
    }
    querying_ = false;
    // If an abort came meanwhile, they only look finished, and are no longer in the list.
    for (const auto& operation : finished) {
      if (running_.remove(operation) == 0) continue;
      operation->succeeded = true;
      context_.end_wait();
      spare_events_.push_back(*std::exchange(operation->end, std::nullopt));
    }
    if (!running_.empty() && running_.front() != oldest)
      running_.front()->wait_deadline.emplace(context_, running_.front()->request);
  }

  void look_for_trouble(const Operation& operation) {
    const WaitDeadline& wait_deadline = *operation.wait_deadline;
    if (wait_deadline.waited() < kTick || Clock::now() < next_look_) return;
    next_look_ = Clock::now() + kTick;
    // Only the leader of this node may be able to tell that a rank of another has gone, and the store with it.
    const bool spans_nodes = std::ssize(context_.rank_table.ranks_on_node()) < context_.rank_table.size();
    if (auto shared = spans_nodes ? host_->shared_failure() : std::nullopt) throw std::move(*shared);
    if (auto lost = lost_peers_.find(operation.numbers, operation.request.signature.kind)) throw std::move(*lost);
    wait_deadline.check_with_peers(lost_peers_.partners(operation.numbers));
  }

  void watch() {
    cuda::ignore_captures();
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      watchdog_parked_ = true;
      changed_.wait(lock, [&] { return stopping_ || !running_.empty(); });
      watchdog_parked_ = false;
      if (changed_.wait_for(lock, kTick, [&] { return stopping_; }) || running_.empty()) continue;
      const auto oldest = running_.front();
      poll();
      tell_if_unheard(*oldest);
    }
  }

  void back_up() {
    std::unique_lock lock(mutex_);
    for (auto seen = queries_; !stopped_.wait_for(lock, kBackstopInterval, [&] { return stopping_; });
         seen = queries_) {
      const bool is_blocked = running_.empty() ? queuing_ != nullptr : querying_ && queries_ == seen;
      if (!is_blocked) continue;
      const auto oldest = running_.empty() ? queuing_ : running_.front();
      guard(*oldest, [&] { check_on(*oldest); });
      tell_if_unheard(*oldest);
    }
  }

  /// The program may be waiting on its stream, and would otherwise go on with no word of the failure.
  void tell_if_unheard(const Operation& operation) {
    if (told_ || !running_.empty() || operation.succeeded || !operation.handle.expired()) return;
    if (!context_.health.failed()) return;  // Its group was dropped, which has been said.
    told_ = true;
    warn(error_prefix(operation.request, context_.rank_table) + context_.health.fail({}).cause);
  }

  GroupContext& context_;
  HostBackend* host_;

  /// Guards all below.
  std::mutex mutex_;
  Communicator communicator_{context_.rank_table.rank, context_.rank_table.size()};
  KnownCalls known_calls_;
  LostPeers lost_peers_{context_, host_};
  /// The operation that the program's thread is giving to NCCL.
  std::shared_ptr<Operation> queuing_;
  Operations running_;
  bool querying_ = false;
  std::uint64_t queries_ = 0;
  std::vector<cuda::Event> spare_events_;
  TimePoint next_look_;
  std::condition_variable changed_;
  std::condition_variable stopped_;
  bool watchdog_parked_ = false;
  bool told_ = false;
  bool stopping_ = false;
  bool leaving_ = false;
  std::thread watchdog_;
  std::thread backstop_;
};

}  // namespace

std::unique_ptr<DeviceBackend> make_nccl_backend(GroupContext& context, Bootstrap& bootstrap, HostBackend* host) {
  return std::make_unique<NcclBackend>(context, bootstrap, host);
}

ncclComm* connect_nccl(GroupContext& context, Bootstrap& bootstrap) {
  const auto& rank_table = context.rank_table;
  const auto id = share_id(rank_table, bootstrap);
  Communicator communicator(rank_table.rank, rank_table.size());
  const WaitDeadline wait_deadline(context, bootstrap.request());
  communicator.connect(id, [&] { bootstrap.check_all(wait_deadline); });
  return communicator.release();
}

}  // namespace ddp::detail
