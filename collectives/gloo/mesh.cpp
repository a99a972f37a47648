#include "collectives/gloo/mesh.hpp"

#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <condition_variable>
#include <cstdlib>
#include <set>

#include "base/net/socket.hpp"
#include "base/text.hpp"
#include "collectives/bootstrap/bootstrap.hpp"
#include "collectives/core/threads.hpp"

namespace ddp::detail {
namespace {

namespace transport = gloo::transport;

/// Each part that completes is progress, and starts the deadline anew.
constexpr std::size_t kLargestPart = std::size_t{32} << 20;
constexpr Duration kLongestConnect = 60s;

/// A transfer that Gloo has been given.
struct Posted {
  std::unique_ptr<transport::UnboundBuffer> buffer;
  int peer;
  bool sending;

  /// False if interrupted. Gloo's own timeout is never let run out: it would hang up on all peers before this
  /// rank could tell them why.
  bool wait() const {
    constexpr auto kForever = std::chrono::milliseconds(24h * 365 * 100);
    return sending ? buffer->waitSend(kForever) : buffer->waitRecv(kForever);
  }

  void interrupt() const {
    if (sending) return buffer->abortWaitSend();
    buffer->abortWaitRecv();
  }

  /// Throws if the connection broke before the transfer was done. Neither blocks nor uses the completion up.
  void probe() const {
    interrupt();
    wait();
  }
};

/// Interrupts the waits in progress once a tick, so that they can look up. Sleeps while there are none.
class Ticker {
 public:
  Ticker() : thread_(start_thread("ddp-gloo-ticker", [this] { run(); })) {}

  ~Ticker() {
    change([&] { stopping_ = true; }, true);
    thread_.join();
  }

  /// False if a tick came first.
  bool wait_for(const Posted& posted) {
    struct Registration {
      ~Registration() {
        ticker.change([&] { ticker.waits_.erase(&posted); }, false);
      }
      Ticker& ticker;
      const Posted& posted;
    } const registration{*this, posted};
    change([&] { waits_.insert(&posted); }, true);
    return posted.wait();
  }

 private:
  void change(const auto& apply, bool wake) {
    const std::lock_guard lock(mutex_);
    apply();
    if (wake && (parked_ || stopping_)) changed_.notify_one();
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      parked_ = true;
      changed_.wait(lock, [&] { return stopping_ || !waits_.empty(); });
      parked_ = false;
      changed_.wait_for(lock, kTick, [&] { return stopping_; });
      for (const auto* posted : waits_) posted->interrupt();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<const Posted*> waits_;
  bool parked_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

/// Gloo writes from the calling thread without MSG_NOSIGNAL, so a dead peer would take this process with it.
class SigpipeDiscarded {
 public:
  SigpipeDiscarded() {
    ::sigemptyset(&sigpipe_);
    ::sigaddset(&sigpipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  SigpipeDiscarded(SigpipeDiscarded&&) = delete;

  ~SigpipeDiscarded() {
    if (::sigismember(&before_, SIGPIPE) == 1) return;
    const timespec now{};
    ::sigtimedwait(&sigpipe_, nullptr, &now);
    ::pthread_sigmask(SIG_UNBLOCK, &sigpipe_, nullptr);
  }

 private:
  sigset_t sigpipe_;
  sigset_t before_;
};

/// The address of the store connection, unless that is loopback while a peer's is not: the store's own host may
/// reach it that way. Then it is the address that routes to that peer.
std::string reachable_address(const RankTable& rank_table) {
  const auto& own = rank_table.member(rank_table.rank).address;
  if (!net::Address::parse(own).value().is_loopback()) return own;
  for (const auto& member : rank_table.members) {
    const auto peer = net::Address::parse(member.address, 1);
    if (!peer || peer->is_loopback()) continue;
    const UniqueFd socket(::socket(peer->family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));  // Connecting it sends nothing.
    if (::connect(socket.get(), peer->raw(), peer->raw_size()) == 0) return net::local_address(socket.get()).host();
  }
  return own;
}

std::string usable_interface(const std::string& wanted) {
  std::set<std::string> names;
  for (const auto& each : net::interface_addresses()) names.insert(each.interface);
  if (names.contains(wanted)) return wanted;
  throw Failure::own(fmt::format("GLOO_SOCKET_IFNAME names '{}', but the interfaces that are up on {} are {}", wanted,
                                 net::host_name(), join({names.begin(), names.end()}, ", ")));
}

std::shared_ptr<transport::Device> open_device(const RankTable& rank_table) {
  transport::tcp::attr where;
  const char* variable = std::getenv("GLOO_SOCKET_IFNAME");
  const auto interfaces = split(variable != nullptr ? variable : "", ',');
  if (interfaces.empty()) {
    where.hostname = reachable_address(rank_table);
  } else {
    where.iface = usable_interface(interfaces.front());
  }
  try {
    const SignalsBlocked for_gloos_thread;
    return transport::tcp::CreateDevice(where);
  } catch (const std::exception& error) {
    throw Failure::own(fmt::format(
        "Gloo cannot listen on '{}{}'; set GLOO_SOCKET_IFNAME to an interface that the other nodes can reach ({})",
        where.iface, where.hostname, error.what()));
  }
}

}  // namespace

class Mesh::Impl {
 public:
  Impl(GroupContext& context, Bootstrap& bootstrap)
      : context_(context),
        device_(open_device(context.rank_table)),
        pairs_(device_->createContext(context.rank_table.rank, context.rank_table.size())) {
    const SigpipeDiscarded discarded;
    pairs_->setTimeout(
        std::chrono::ceil<std::chrono::milliseconds>(std::min(bootstrap.request().timeout, kLongestConnect)));
    connect(bootstrap);
    // A recv that nobody answers fails when its connection closes.
    for (int peer = 0; peer < context.rank_table.size(); ++peer) {
      sentinels_.push_back(peer == context.rank_table.rank ? Posted{} : post(Transfer::from(peer, 0, &unused_, 1), 0));
    }
  }

  void exchange(const Request& request, const std::vector<Transfer>& transfers) {
    const SigpipeDiscarded discarded;
    std::vector<Posted> posted;  // Outlives hang_up(), after which Gloo no longer touches the buffers.
    try {
      for (const auto& transfer : transfers) {
        for (std::size_t at = 0; at < transfer.bytes; at += kLargestPart) posted.push_back(post(transfer, at));
      }
      for (std::span<const Posted> rest = posted; !rest.empty(); rest = rest.subspan(1)) await_first(request, rest);
    } catch (const Failure& seen) {
      auto cause = context_.settle(seen, request);
      hang_up();
      throw std::move(cause);
    }
  }

  bool is_gone(int rank) {
    const std::lock_guard lock(mutex_);
    try {
      if (rank != context_.rank_table.rank) sentinels_[static_cast<std::size_t>(rank)].probe();
      return false;
    } catch (const std::exception&) {
      return true;
    }
  }

 private:
  void connect(Bootstrap& bootstrap) {
    const auto& rank_table = context_.rank_table;
    Writer own;
    for (int peer = 0; peer < rank_table.size(); ++peer) {
      const auto address = peer == rank_table.rank ? std::vector<char>() : pairs_->createPair(peer)->address().bytes();
      own.text({address.data(), address.size()});
    }
    const auto all = bootstrap.all_gather("gloo", own.bytes());
    for (int peer = 0; peer < rank_table.size(); ++peer) {
      if (peer == rank_table.rank) continue;
      Reader reader(all[static_cast<std::size_t>(peer)]);
      for (int skipped = 0; skipped < rank_table.rank; ++skipped) reader.text();
      const auto address = reader.text();
      try {
        pairs_->getPair(peer)->connect({address.begin(), address.end()});
      } catch (const std::exception& error) {
        throw Failure::lost(rank_table, peer,
                            fmt::format("Gloo cannot connect to it; if it is running, set GLOO_SOCKET_IFNAME to an "
                                        "interface that all nodes share ({})",
                                        error.what()));
      }
    }
  }

  /// Gloo fails an operation only when its connection is broken.
  auto with_peer(int peer, const auto& call) const {
    try {
      return call();
    } catch (const std::exception&) {
      throw closed(peer);
    }
  }

  Failure closed(int peer) const { return Failure::lost(context_.rank_table, peer, "its connection has closed"); }

  Posted post(const Transfer& transfer, std::size_t offset) {
    Posted posted{pairs_->createUnboundBuffer(transfer.data + offset, std::min(kLargestPart, transfer.bytes - offset)),
                  transfer.peer, transfer.sending};
    with_peer(transfer.peer, [&] {
      if (transfer.sending) return posted.buffer->send(transfer.peer, transfer.tag);
      posted.buffer->recv(transfer.peer, transfer.tag);
    });
    return posted;
  }

  void await_first(const Request& request, std::span<const Posted> unfinished) {
    const Posted& first = unfinished.front();
    const WaitDeadline wait_deadline(context_, request);
    // Gloo tells a transfer that has begun nothing of a closed connection. It may have ended just before that, though.
    for (bool gone = false; !with_peer(first.peer, [&] { return ticker_.wait_for(first); });
         gone = is_gone(first.peer)) {
      if (gone) throw closed(first.peer);
      for (const auto& other : unfinished.subspan(1)) with_peer(other.peer, [&] { other.probe(); });
      wait_deadline.check_with_peers({first.peer});
    }
  }

  void hang_up() {
    const std::lock_guard lock(mutex_);
    for (int peer = 0; peer < context_.rank_table.size(); ++peer) {
      if (peer != context_.rank_table.rank) pairs_->getPair(peer)->close();
    }
  }

  GroupContext& context_;
  std::shared_ptr<transport::Device> device_;
  std::shared_ptr<transport::Context> pairs_;
  std::mutex mutex_;
  std::byte unused_{};
  std::vector<Posted> sentinels_;
  Ticker ticker_;
};

Mesh::Mesh(GroupContext& context, Bootstrap& bootstrap) : impl_(std::make_unique<Impl>(context, bootstrap)) {}
Mesh::~Mesh() = default;

void Mesh::exchange(const Request& request, const std::vector<Transfer>& transfers) {
  impl_->exchange(request, transfers);
}

bool Mesh::is_gone(int rank) { return impl_->is_gone(rank); }

}  // namespace ddp::detail
