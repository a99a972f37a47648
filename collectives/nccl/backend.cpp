// Gives NCCL's operations an end. Each is followed by an event on its stream. Whoever waits polls that event,
// NCCL's error state, the peers' signs of life and the deadline. A watchdog does the same while nobody waits,
// so that the abort also frees a program that is blocked in CUDA.

#include <algorithm>
#include <condition_variable>
#include <list>
#include <map>

#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/core/threads.hpp"
#include "collectives/nccl/communicator.hpp"
#include "collectives/nccl/nccl.hpp"
#include "gpu/runtime/runtime.hpp"

namespace ddp::detail {
namespace {

/// How long the last operations may run when an exception or the exit drops their group. Otherwise they have their
/// timeout.
constexpr Duration kDrainLimit = 5s;

/// Yields at first, for latency, and then sleeps for a hundredth of the time waited so far.
void back_off(TimePoint since) {
  const auto waited = Clock::now() - since;
  if (waited < 5ms) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<Duration>(waited / 100, 5ms));
}

/// Operations that are matched in order: all the collectives, or the messages from one rank to another.
using Series = std::pair<int, int>;
constexpr Series kCollectives{kNoRank, kNoRank};

bool involves(Series series, int rank) {
  return series == kCollectives || series.first == rank || series.second == rank;
}

struct Operation {
  Operation(GroupContext& context, const Request& first)
      : request(first), wait_deadline(std::in_place, context, request) {}

  Request request;
  /// Its number within each series that it belongs to.
  std::map<Series, std::uint64_t> numbers;
  std::optional<cuda::Event> end;
  /// Started anew when the operations before it have finished.
  std::optional<WaitDeadline> wait_deadline;
  bool succeeded = false;
};

class NcclBackend final : public DeviceBackend {
 public:
  NcclBackend(GroupContext& context, Bootstrap& bootstrap, HostBackend* host) : context_(context), host_(host) {
    cuda::enter_device();
    const auto& rank_table = context.rank_table;
    const auto id = bootstrap.broadcast("nccl_id", rank_table.rank == 0 ? Communicator::make_id() : "");
    Operation connecting(context, bootstrap.request());
    connecting.numbers[kCollectives] = ++started_[kCollectives];
    guard(connecting, [&] {
      communicator_.emplace(id, rank_table.rank, rank_table.size());
      await_nccl(connecting);
    });
    context.health.check();
    watchdog_ = start_thread("ddp-nccl-watch", [this] { watch(); });
  }

  ~NcclBackend() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
      changed_.notify_one();
    }
    watchdog_.join();
    try {
      drain_and_close();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the communicator's destructor aborts it
    }
  }

  void leave() override {
    const std::lock_guard lock(mutex_);
    leaving_ = true;
    poll();
    if (running_.empty() && !context_.health.failed()) say_farewell();
  }

  std::shared_ptr<Completion> start(std::span<const Request> requests) override {
    const auto operation = std::make_shared<Operation>(context_, requests.back());
    const std::lock_guard lock(mutex_);
    for (const auto& request : requests) operation->numbers[series_of(request)] = ++started_[series_of(request)];
    guard(*operation, [&] {
      context_.health.check();
      cuda::enter_device();
      retire_finished();
      operation->end = take_event();
      communicator_->enqueue(requests);
      await_nccl(*operation);
      record_end(*operation);
      context_.health.check();
      running_.push_back(operation);
      if (watchdog_parked_) changed_.notify_one();
    });
    throw_if_failed(*operation);
    return std::make_shared<Handle>(*this, operation);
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
    const auto last = running_.empty() ? nullptr : running_.back();
    const auto since = Clock::now();
    const auto limit = leaving_ || std::uncaught_exceptions() > 0 ? since + kDrainLimit : kNever;
    for (; !running_.empty() && Clock::now() < limit; back_off(since)) poll();
    if (last && !last->succeeded)
      warn(error_prefix(last->request, context_.rank_table) + "aborted, as its group was dropped");
    if (!running_.empty() || context_.health.failed()) return;  // The communicator's destructor aborts it.
    say_farewell();
    communicator_->close();
  }

  Series series_of(const Request& request) const {
    const int self = context_.rank_table.rank;
    const int peer = request.signature.peer;
    if (!request.signature.is_message()) return kCollectives;
    return request.signature.kind == Kind::send ? Series{self, peer} : Series{peer, self};
  }

  /// This may block on a full queue, which only the watchdog's abort would then empty, so it gives up the lock.
  void record_end(Operation& operation) {
    mutex_.unlock();
    const std::unique_ptr<std::mutex, void (*)(std::mutex*)> relock(&mutex_, [](std::mutex* mutex) { mutex->lock(); });
    operation.end->record(operation.request.stream);
  }

  cuda::Event take_event() {
    if (spare_events_.empty()) return {};
    auto event = std::move(spare_events_.back());
    spare_events_.pop_back();
    return event;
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
    if (communicator_) communicator_->abort();
    running_.clear();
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
    return find_lost_peer(operation).value_or(seen);
  }

  void await_nccl(const Operation& operation) {
    for (const auto since = Clock::now(); communicator_->in_progress(); back_off(since)) look_for_trouble(operation);
  }

  void poll() {
    if (running_.empty()) return;
    const auto oldest = running_.front();
    guard(*oldest, [&] {
      cuda::enter_device();
      retire_finished();
      if (running_.empty() || running_.front() != oldest) return;
      context_.health.check();
      communicator_->in_progress();
      look_for_trouble(*oldest);
    });
  }

  void retire_finished() {
    const Operation* oldest = running_.empty() ? nullptr : running_.front().get();
    // Operations on one stream finish in order, so one query per stream is enough when nothing has.
    std::vector<Stream> busy;
    running_.remove_if([&](const auto& operation) {
      const Stream stream = operation->request.stream;
      if (std::find(busy.begin(), busy.end(), stream) != busy.end()) return false;
      operation->succeeded = operation->end->reached();
      if (operation->succeeded) {
        spare_events_.push_back(*std::exchange(operation->end, std::nullopt));
      } else {
        busy.push_back(stream);
      }
      return operation->succeeded;
    });
    if (!running_.empty() && running_.front().get() != oldest) {
      running_.front()->wait_deadline.emplace(context_, running_.front()->request);
    }
  }

  void look_for_trouble(const Operation& operation) {
    const WaitDeadline& wait_deadline = *operation.wait_deadline;
    if (wait_deadline.waited() < kTick || Clock::now() < next_look_) return;
    next_look_ = Clock::now() + kTick;
    if (auto lost = find_lost_peer(operation)) throw std::move(*lost);
    wait_deadline.check_with_peers(operation.request.signature.is_message() ? peers_of(operation) : std::vector<int>{});
  }

  std::vector<int> peers_of(const Operation& operation) const {
    std::vector<int> peers;
    for (int rank = 0; rank < context_.rank_table.size(); ++rank) {
      const auto needs_rank = [&](const auto& entry) { return involves(entry.first, rank); };
      if (rank != context_.rank_table.rank &&
          std::any_of(operation.numbers.begin(), operation.numbers.end(), needs_rank)) {
        peers.push_back(rank);
      }
    }
    return peers;
  }

  /// A peer may well finish its part and exit while this rank's part still runs. Its farewell tells that from a loss.
  std::optional<Failure> find_lost_peer(const Operation& operation) {
    for (const int peer : peers_of(operation)) {
      if (host_ == nullptr || !host_->is_gone(peer)) continue;
      if (!farewells_.contains(peer)) farewells_[peer] = context_.note_store->read(farewell_topic(peer));
      if (farewells_[peer].empty()) return Failure::lost(context_.rank_table, peer, "its process has ended");
      std::map<Series, std::uint64_t> finished;
      for (Reader reader(farewells_[peer]); !reader.at_end();) {
        const Series series{reader.value<int>(), reader.value<int>()};
        finished[series] = reader.value<std::uint64_t>();
      }
      for (const auto& [series, number] : operation.numbers) {
        if (involves(series, peer) && finished[series] < number) {
          return Failure::lost(context_.rank_table, peer, "it exited or dropped the group");
        }
      }
    }
    return std::nullopt;
  }

  static std::string farewell_topic(int rank) { return fmt::format("nccl_farewell/{}", rank); }

  void say_farewell() {
    Writer writer;
    for (const auto& [series, count] : started_) writer.value(series.first).value(series.second).value(count);
    if (context_.note_store) context_.note_store->append(farewell_topic(context_.rank_table.rank), writer.bytes());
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
      // The program may be waiting on its stream, and would otherwise go on with no word of this.
      if (running_.empty() && !oldest->succeeded && oldest.use_count() == 1) {
        warn(error_prefix(oldest->request, context_.rank_table) + context_.health.fail({}).cause);
      }
    }
  }

  GroupContext& context_;
  HostBackend* host_;

  /// Guards all below. It also keeps every other thread out of NCCL during an abort, as NCCL demands.
  std::mutex mutex_;
  std::optional<Communicator> communicator_;
  std::list<std::shared_ptr<Operation>> running_;
  std::vector<cuda::Event> spare_events_;
  std::map<Series, std::uint64_t> started_;
  std::map<int, std::string> farewells_;
  TimePoint next_look_;
  std::condition_variable changed_;
  bool watchdog_parked_ = false;
  bool stopping_ = false;
  bool leaving_ = false;
  std::thread watchdog_;
};

}  // namespace

std::unique_ptr<DeviceBackend> make_nccl_backend(GroupContext& context, Bootstrap& bootstrap, HostBackend* host) {
  return std::make_unique<NcclBackend>(context, bootstrap, host);
}

}  // namespace ddp::detail
