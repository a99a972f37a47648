#include "collectives/tcp/exchange.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <climits>

#include "base/net/socket.hpp"
#include "base/text.hpp"

namespace ddp::detail::tcp {
namespace {

/// Longer than a round trip between two nodes. A thread that sleeps takes about as long again to wake.
constexpr Duration kYieldFor = std::chrono::microseconds(200);

Failure closed(const RankTable& rank_table, int peer) {
  return Failure::lost(rank_table, peer, "its connection has closed");
}

/// With 1, the socket is writable only when all its bytes have been sent. 0 is the default.
void set_unsent_limit(int socket, int bytes) {
  ::setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &bytes, sizeof bytes);
}

int unsent_bytes(int socket) {
  int bytes = 0;
  ::ioctl(socket, SIOCOUTQNSD, &bytes);
  return bytes;
}

}  // namespace

Flow::Flow(const Request& request, Link link, bool sending, std::uint64_t piece_bytes)
    : request_(request),
      link_(link),
      sending_(sending),
      piece_bytes_(piece_bytes),
      header_{CallRecord(request), piece_bytes} {
  add(reinterpret_cast<std::byte*>(&header_), sizeof header_);
}

std::size_t Flow::add(const std::byte* data, std::size_t bytes) {
  if (bytes > 0) buffers_.push_back({const_cast<std::byte*>(data), bytes});
  added_ += bytes;
  return added_;
}

void Flow::move(const RankTable& rank_table) {
  msghdr message{.msg_iov = buffers_.data(), .msg_iovlen = std::min<std::size_t>(buffers_.size(), IOV_MAX)};
  const ssize_t count = sending_ ? ::sendmsg(socket_, &message, MSG_NOSIGNAL) : ::recvmsg(socket_, &message, 0);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) throw closed(rank_table, link_.peer);
  const bool had_header = moved_ >= sizeof header_;
  auto left = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  moved_ += left;
  auto buffer = buffers_.begin();
  for (; buffer != buffers_.end() && buffer->iov_len <= left; ++buffer) left -= buffer->iov_len;
  if (left > 0) *buffer = {static_cast<std::byte*>(buffer->iov_base) + left, buffer->iov_len - left};
  buffers_.erase(buffers_.begin(), buffer);
  is_blocked_ = !is_idle();
  if (!sending_ && !had_header && moved_ >= sizeof header_) check_header(rank_table);
}

void Flow::check_header(const RankTable& rank_table) const {
  const Signature& own = request_.signature;
  const Signature& sent = header_.call.signature;
  if (own.is_message() ? !same_message(sent, own) : sent != own)
    throw Failure::mismatch(rank_table, link_.peer, header_.call, rank_table.rank, CallRecord(request_));
  if (header_.piece_bytes != piece_bytes_)
    throw Failure::uneven(rank_table, CallRecord(request_), link_.peer, header_.piece_bytes, piece_bytes_);
}

Flow& Exchange::open(const Request& request, Link link, bool sending, std::uint64_t piece_bytes) {
  return flows_.try_emplace({link, sending}, request, link, sending, piece_bytes).first->second;
}

void Exchange::add_message(const Request& message) {
  const bool sending = message.signature.kind == Kind::send;
  const Link link{message.signature.peer, sending ? Link::Use::sending : Link::Use::receiving};
  open(message, link, sending, 0).add(sending ? message.input : message.output, message.bytes());
}

bool Exchange::advance() {
  bool moved = false;
  polled_.clear();
  is_connecting_ = false;
  for (auto& [key, flow] : flows_) {
    pollfd awaited{-1, 0, 0};
    if (flow.socket_ < 0) flow.socket_ = connections_.find(flow.link_, flow.request_, awaited);
    is_connecting_ = is_connecting_ || flow.socket_ < 0;
    if (flow.socket_ >= 0) {
      const std::size_t before = flow.moved_;
      if (!flow.is_idle() && !flow.is_blocked_) flow.move(context_.rank_table);
      moved = moved || flow.moved_ != before;
      if (flow.is_idle()) continue;
      awaited = {flow.socket_, flow.event(), 0};
    }
    if (polled_.empty() || polled_.back().fd != awaited.fd) polled_.push_back(awaited);
    polled_.back().events = static_cast<short>(polled_.back().events | awaited.events);
    flow.polled_at_ = polled_.size() - 1;
  }
  return moved;
}

void Exchange::poll(Duration limit) {
  const auto milliseconds = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(limit).count());
  if (::poll(polled_.data(), polled_.size(), milliseconds) < 0 && errno != EINTR)
    throw Failure::own(
        fmt::format("cannot wait for {} connections: {}; raise `ulimit -n`", polled_.size(), error_text(errno)));
  for (auto& [key, flow] : flows_) {
    if (flow.is_blocked_)
      flow.is_blocked_ = (polled_[flow.polled_at_].revents & (flow.event() | POLLERR | POLLHUP)) == 0;
  }
}

void Exchange::wait(const Flow& flow, std::size_t position) {
  if (flow.moved_ >= position) return;
  advance();
  std::optional<TimePoint> gone;
  // Any progress starts the deadline anew.
  for (auto shown_at = Clock::now(); flow.moved_ < position;) {
    if (progress_ != nullptr && Clock::now() >= shown_at + kTick) {
      shown_at = Clock::now();
      ++*progress_;
    }
    const WaitDeadline wait_deadline(context_, request_);
    Duration next_look = kTick;
    do {
      const Duration waited = wait_deadline.waited();
      if (waited >= next_look) {
        next_look = waited + kTick;
        look_for_trouble(wait_deadline, flow, gone);
      }
      if (waited < kYieldFor) ::sched_yield();
      // A connection that another thread accepts, or that has yet to say who it is, wakes nobody here.
      poll(waited < kYieldFor ? Duration::zero() : std::min(kTick, is_connecting_ ? waited / 4 : kTick));
    } while (!advance());
  }
}

// A peer that ends closes a connection, which move() notices. Without a connection, one is made to tell.
void Exchange::look_for_trouble(const WaitDeadline& wait_deadline, const Flow& awaited,
                                std::optional<TimePoint>& gone) {
  const int peer = awaited.link_.peer;
  if (awaited.socket_ < 0) {
    connections_.watch(peer);
    if (!gone && connections_.is_gone(peer)) gone = Clock::now();
    // It may have connected and sent all just before it ended.
    if (gone && Clock::now() >= *gone + 4 * kTick)
      throw Failure::lost(context_.rank_table, peer,
                          "it has ended or dropped the group, or a firewall refuses connections to it");
  }
  wait_deadline.check_with_peers({peer});
}

void Exchange::finish() {
  for (const auto& [key, flow] : flows_) wait(flow, flow.added_);
  for (const auto& [key, flow] : flows_) {
    if (flow.sending_ && unsent_bytes(flow.socket_) > 0) await_departure(flow);
  }
}

void Exchange::await_departure(const Flow& flow) {
  set_unsent_limit(flow.socket_, 1);
  std::optional<WaitDeadline> wait_deadline;
  for (int unsent = -1; !net::wait_until_ready(flow.socket_, POLLOUT, Clock::now() + kTick);) {
    const int before = std::exchange(unsent, unsent_bytes(flow.socket_));
    if (unsent != before) wait_deadline.emplace(context_, request_);
    wait_deadline->check_with_peers({flow.link_.peer});
  }
  set_unsent_limit(flow.socket_, 0);
  if (unsent_bytes(flow.socket_) > 0) throw closed(context_.rank_table, flow.link_.peer);
}

}  // namespace ddp::detail::tcp
